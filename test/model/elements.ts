// Rules that several owners share, as CRI-O's nftables manager writes them. It adds a pod's element after the ADD. An equal
// one that is there serves as it is, under its old mark, and one with another target fails the pod.

import { parseTable } from "../../src/writers/crio/nftables.ts";
import { crio } from "../../src/writers/crio/writer.ts";
import { wordOn } from "./invariants.ts";
import { notesIn } from "./store.ts";

const PORTS = [80, 81, 82];

/** `add element`. False if that key has another value. */
function addElement({ elements }, port, element) {
  if (!elements.has(port)) elements.set(port, element);
  return elements.get(port).address === element.address;
}

const elementsIn = (tables) =>
  tables.flatMap(({ rules }) =>
    rules.map(({ json: { comment, expr } }) => [expr[0].concat[1], { mark: comment, address: expr[1].concat[0] }]),
  );

const servedPods = (world) => [...world.pods.values()].filter(({ mapped }) => mapped);

/** What the product sees of them, and how it changes them. */
export const elementsOf = (world, kind) => ({
  table() {
    const elem = [...world.elements].map(([port, { mark, address }]) => [
      { elem: { val: { concat: ["tcp", port] }, comment: mark } },
      { concat: [address, 80] },
    ]);
    return parseTable("ipv4", [{ map: { name: "hostports", elem } }]);
  },
  probe: () => [...world.elements.values()].map((element) => (address) => address === element.address),
  publications: () => [...world.publications.values()],
  remove(tables, readAt) {
    const going = elementsIn(tables);
    if (going.some(([port, { address }]) => (world.elements.get(port)?.address ?? address) !== address)) return false;
    for (const [port] of going) {
      const pod = world.elements.delete(port) && servedPods(world).find(({ mapped }) => mapped.port === port);
      if (pod && kind === "force") pod.mayLackElement = true;
      else if (pod && pod.mapped.at < readAt && !pod.mayLackElement)
        world.violations.push(`live rules: ${pod.id} lost its element, though it had it before the sweep read it`);
    }
    return true;
  },
  putBack(tables) {
    const absent = elementsIn(tables).filter(([port]) => !world.elements.has(port));
    for (const [port, element] of absent) addElement(world, port, { ...element, putBackAt: world.tick });
    return absent.length > 0;
  },
});

/** Returns whether the pod may go on. `isHealthy` says that our ADD ran, with nothing in its way. */
export async function mapPort(world, pause, pod, { address: choice }, isHealthy) {
  const [iface] = pod.netns.interfaces;
  const [address] = iface.addresses;
  // The scheduler gives no port to two pods.
  const free = PORTS.filter((each) => ![...world.pods.values()].some(({ port }) => port === each));
  pod.port = free[choice === 2 ? free.length - 1 : 0];
  await pause();
  if (!addElement(world, pod.port, { mark: crio.markOf(pod.id), address })) {
    const blocker = world.elements.get(pod.port);
    if (isHealthy && wasPlainlyDead(world, blocker, iface))
      world.violations.push(`rescue: ${pod.id} failed on the element of the dead ${blocker.address}`);
    return false;
  }
  pod.mapped = { port: pod.port, address, at: world.tick };
  await pause();
  const mappings = [{ protocol: "tcp", hostPort: pod.port, containerPort: 80 }];
  world.publications.set(pod.id, { writer: "CRI-O", id: pod.id, addresses: [], mappings, writtenMs: world.wallMs });
  return true;
}

/** Every pod that ever had that address was recorded, and was gone with its veth before this one began. */
function wasPlainlyDead(world, { address, putBackAt = 0 }, { ranSince }) {
  const holders = world.everAttached.filter(({ addresses }) => addresses.includes(address));
  const isThere = (iface) => world.namespaces.some(({ id }) => id === iface.id);
  const isPlain = (iface) =>
    iface.knownDeadAt < ranSince && iface.link && iface.isKnown && !iface.hasLostRecord && !isThere(iface);
  // A guest that is not known may have any address.
  const mayBeGuests = world.climate.guests && world.everAttached.some(({ isKnown }) => !isKnown);
  // Another call's sweep may have served this one, with that call's faults.
  const wasUndisturbed = putBackAt < ranSince && !(world.lastFaultAt >= ranSince);
  return !mayBeGuests && wasUndisturbed && holders.every(isPlain) && notesIn(world, "overrides").size === 0;
}

/** In an ordinary stop CRI-O deletes the elements with that sandbox's mark, ahead of the DEL. */
export function unmapPort(world, pod) {
  pod.mapped = undefined;
  for (const [port, { mark }] of world.elements) if (mark === crio.markOf(pod.id)) world.elements.delete(port);
}

export function checkLiveElements(world, when) {
  for (const { id, mapped, mayLackElement } of servedPods(world)) {
    if (world.elements.get(mapped.port)?.address !== mapped.address && !mayLackElement && !wordOn(world, "forced", id))
      world.violations.push(`live rules: ${id} lacks its element ${when}`);
  }
}

/** For a node on which every source works and every pod is recorded. */
export function checkNoDeadElementIsLeft(world) {
  const isInUse = (address) =>
    world.namespaces.some(({ interfaces }) => interfaces.some(({ addresses }) => addresses.includes(address)));
  const hasOddPods = [...world.pods.values()].some(({ netns }) => !netns.interfaces[0]?.isOrdinary);
  if (hasOddPods || notesIn(world, "overrides").size > 0) return;
  for (const [port, { address }] of world.elements)
    if (!isInUse(address)) world.violations.push(`rescue: a healthy sweep left the element of port ${port}`);
}
