export const EXIT = { ok: 0, trouble: 1, usage: 2 } as const;
