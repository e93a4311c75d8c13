// Slows the runtime's firewall commands, since a window of 20 ms hides a race. ledger's own run at full speed.

import { sized } from "../sizes.ts";

const STALLS = "/run/stalls";
/** Each batch of nft that deletes, with its caller. The handles show whether two programs deleted the same rule. */
export const NFT_DELETIONS = "/run/nft-deletions";
const LOST_DELS = "/run/lost-dels";

/**
 * `deletes` is a shell test, and one deletion in `odds` stalls for up to `longestMs`. A teardown is a call of iptables for
 * each rule, or a single call of nft. A soak has enough teardowns to stall fewer.
 */
const PROGRAMS = {
  iptables: { deletes: '[[ " $* " = *" -"[DFX]" "* ]]', odds: sized(10, 50), longestMs: 1000 },
  nft: {
    deletes: "[[ $batch = *delete* ]]",
    odds: sized(2, 10),
    longestMs: 2500,
  },
};

const script = ({ deletes, odds, longestMs }) => `
  stall() { sleep $(($1 / 3 + RANDOM % ($1 * 2 / 3)))e-3; }
  read -r _ parent _ grandparent _ </proc/$PPID/stat
  [[ $* != *"-f -" ]] || { batch=$(cat); exec <<<"$batch"; }
  if [[ $parent = "(ledger)" || $(</proc/$grandparent/comm) = ledger ]] 2>/dev/null; then :
  elif ${deletes}; then
    [[ $CNI_COMMAND = DEL && -e ${LOST_DELS}/$CNI_CONTAINERID ]] && exit
    ((RANDOM % ${odds})) || { echo >>${STALLS}; stall ${longestMs}; }
  else
    ((RANDOM % ${10 * odds})) || stall 200
  fi
  [[ $batch != *delete* ]] || echo "$(date -u +%T.%3N) $parent $batch" >>${NFT_DELETIONS}
  exec $real "$@"`;

/** Deletions stall most often, and for about as long as a sweep takes. Returns a count of those stalls. */
export function slowFirewall(node) {
  node.write(STALLS, "");
  for (const [program, slowing] of Object.entries(PROGRAMS)) node.shim(program, script(slowing));
  return () => node.read(STALLS).length;
}

/** Under `slowFirewall`, the DELs of this sandbox succeed and delete no rule. */
export const loseDel = (node, id) => node.write(`${LOST_DELS}/${id}`, "");
