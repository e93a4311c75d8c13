// Runs tasks that advance one read or write at a time.

import { letTimePass } from "./world.ts";

export function scheduler(world) {
  const tasks = [];
  return {
    tasks,
    spawn(about, body) {
      const task = { ...about };
      /** `reason` is true before a write. A call that waits for another always lets the others run. */
      const pause = (reason) => {
        letTimePass(world);
        const goesOn = reason !== "to wait" && (task.steps === "until it writes" ? !reason : task.steps-- > 0);
        return goesOn ? undefined : new Promise((resume) => Object.assign(task, { resume }).yielded?.());
      };
      tasks.push(task);
      pause()
        .then(() => body(pause))
        .catch((error) => world.violations.push(`threw: ${error.stack}`))
        .then(() => tasks.splice(tasks.indexOf(task), 1) && task.yielded());
      return task;
    },
    advance: (task, steps) => new Promise((yielded) => Object.assign(task, { yielded, steps }).resume()),
  };
}
