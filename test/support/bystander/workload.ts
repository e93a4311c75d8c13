// What each container runs. BusyBox has no UDP server, and Node starts too slowly, so it is the node's own Perl.

import { existsSync } from "node:fs";
import { NODE_ADDRESS } from "../traffic.ts";

// Its first packet updates the node's ARP entry, which has another MAC for half a minute if the address is reused.
const SERVER = `
  use Socket qw(:DEFAULT IN6ADDR_ANY);
  $SIG{TERM} = sub { exit };
  socket TCP, AF_INET6, SOCK_STREAM, 0; bind TCP, pack_sockaddr_in6(80, IN6ADDR_ANY) or die; listen TCP, 64;
  socket UDP, AF_INET6, SOCK_DGRAM, 0; bind UDP, pack_sockaddr_in6(53, IN6ADDR_ANY) or die;
  socket HELLO, AF_INET, SOCK_DGRAM, 0; send HELLO, "", 0, sockaddr_in(9, inet_aton("${NODE_ADDRESS.ipv4}"));
  if (fork) { while (accept PEER, TCP) { sysread PEER, $_, 512; syswrite PEER, $ARGV[0]; close PEER } }
  else { while ($peer = recv UDP, $_, 512, 0) { send UDP, $ARGV[0], 0, $peer } }`;

/** Answers with `name` on TCP 80 and UDP 53, in both families. */
export const serverCommand = (name) => ["/usr/bin/perl", "-e", SERVER, name];

/** The node's directories that the server needs, at the same paths. */
export const SERVER_MOUNTS = ["/usr", "/lib", "/lib64"].filter(existsSync);
