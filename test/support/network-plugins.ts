// The kinds of rules that network plugins and agents keep on a healthy node, for a pod at this address behind this link.

const restore = (tables) =>
  `iptables-restore --noflush <<'END'\n${Object.entries(tables)
    .map(([table, rules]) => {
      const chains = [...new Set(rules.match(/(?<=-[Ajg] )(?:cali|KUBE|ts|AWS|FLANNEL)-\S+/g))];
      return [`*${table}`, ...chains.map((chain) => `:${chain} -`), rules.replace(/^ +/gm, ""), "COMMIT"].join("\n");
    })
    .join("\n")}\nEND\n`;

/** Felix marks what comes from a pod, tests its reverse path, and sends both directions through the pod's own chains. */
export const calicoInIptables = ({ link }) =>
  `ipset create cali40all-ipam-pools hash:net; ipset add cali40all-ipam-pools 10.42.0.0/16
${restore({
  raw: `-A PREROUTING -j cali-PREROUTING
    -A cali-PREROUTING -j MARK --set-xmark 0x0/0xf0000
    -A cali-PREROUTING -p udp -m multiport --dports 4789 -j NOTRACK
    -A cali-PREROUTING -i veth+ -j MARK --set-xmark 0x40000/0x40000
    -A cali-PREROUTING -m mark --mark 0x40000/0x40000 -m rpfilter --validmark --invert -j DROP`,
  mangle: `-A PREROUTING -j cali-PREROUTING
    -A cali-PREROUTING -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    -A POSTROUTING -m mark --mark 0x10000/0x10000 -j RETURN
    -A POSTROUTING -m conntrack --ctstate DNAT -j cali-to-host-endpoint`,
  nat: `-I POSTROUTING -j cali-POSTROUTING
    -A cali-POSTROUTING -m set --match-set cali40all-ipam-pools src -m set ! --match-set cali40all-ipam-pools dst -j MASQUERADE --random-fully
    -A cali-POSTROUTING -o vxlan.calico -m addrtype ! --src-type LOCAL --limit-iface-out -m addrtype --src-type LOCAL -j MASQUERADE`,
  filter: `-P FORWARD DROP
    -A FORWARD -j cali-FORWARD
    -A FORWARD -m mark --mark 0x10000/0x10000 -j ACCEPT
    -A cali-FORWARD -j MARK --set-xmark 0x0/0xe0000
    -A cali-FORWARD -i veth+ -j cali-from-wl-dispatch
    -A cali-FORWARD -o veth+ -j cali-to-wl-dispatch
    -A cali-from-wl-dispatch -i ${link} -g cali-fw-pod
    -A cali-from-wl-dispatch -m comment --comment "Unknown interface" -j DROP
    -A cali-to-wl-dispatch -o ${link} -g cali-tw-pod
    -A cali-to-wl-dispatch -m comment --comment "Unknown interface" -j DROP
    -A cali-fw-pod -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    -A cali-fw-pod -p 4 -j DROP
    -A cali-fw-pod -j DROP
    -A cali-tw-pod -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    -A cali-tw-pod -m conntrack --ctstate INVALID -j DROP
    -A cali-tw-pod -j MARK --set-xmark 0x0/0x30000
    -A cali-tw-pod -j cali-pri-default
    -A cali-tw-pod -m mark --mark 0x10000/0x10000 -j RETURN
    -A cali-tw-pod -j NFLOG --nflog-prefix DRI --nflog-group 1 --nflog-size 80
    -A cali-tw-pod -j DROP
    -A cali-pri-default -j MARK --set-xmark 0x10000/0x10000`,
})}`;

/** The same in a table of Felix's own, with verdict maps in place of the dispatch chains. */
export const calicoInNftables = ({ link }) => `nft -f - <<'END'
table ip calico {
  set pools { type ipv4_addr; flags interval; elements = { 10.42.0.0/16 }; }
  chain profile { counter meta mark set mark or 0x10000; }
  chain from-pod { ct state related,established counter accept; counter drop; }
  chain to-pod {
    ct state related,established counter accept; ct state invalid counter drop; meta mark set mark & 0xfffcffff; jump profile
    meta mark & 0x10000 == 0x10000 return; log prefix "DRI" group 1 snaplen 80; counter drop
  }
  map from-pods { type ifname : verdict; elements = { "${link}" : goto from-pod }; }
  map to-pods { type ifname : verdict; elements = { "${link}" : goto to-pod }; }
  chain from-dispatch { iifname vmap @from-pods; counter drop; }
  chain to-dispatch { oifname vmap @to-pods; counter drop; }
  chain raw-PREROUTING {
    type filter hook prerouting priority raw; meta mark set mark & 0xfff0ffff; iifname "veth*" meta mark set mark or 0x40000
    meta mark & 0x40000 == 0x40000 fib saddr . mark . iif oif 0 counter drop
  }
  chain nat-PREROUTING { type nat hook prerouting priority dstnat; counter; }
  chain nat-POSTROUTING { type nat hook postrouting priority srcnat; ip saddr @pools ip daddr != @pools masquerade fully-random; }
  chain filter-FORWARD {
    type filter hook forward priority filter; iifname "veth*" jump from-dispatch; oifname "veth*" jump to-dispatch
    meta mark & 0x10000 == 0x10000 accept
  }
}
END
`;

/** What flannel's daemon adds to Calico's rules under Canal, and to kube-router's under k3s. */
export const flanneld = () =>
  restore({
    filter: `-A FORWARD -j FLANNEL-FWD
      -A FLANNEL-FWD -s 10.42.0.0/16 -j ACCEPT
      -A FLANNEL-FWD -d 10.42.0.0/16 -j ACCEPT`,
    nat: `-A POSTROUTING -j FLANNEL-POSTRTG
      -A FLANNEL-POSTRTG -m mark --mark 0x4000/0x4000 -j RETURN
      -A FLANNEL-POSTRTG -s 10.42.0.0/16 -d 10.42.0.0/16 -j RETURN
      -A FLANNEL-POSTRTG ! -s 10.42.0.0/16 -d 10.42.0.0/24 -j RETURN
      -A FLANNEL-POSTRTG ! -s 10.42.0.0/16 -d 10.42.0.0/16 -j MASQUERADE --random-fully`,
  });

/** A network policy that opens the pod's port 80 to everybody. */
export const kubeRouter = ({ address }) =>
  `ipset create KUBE-DST-A hash:ip timeout 0; ipset add KUBE-DST-A ${address}
${restore({
  filter: `-A FORWARD -j KUBE-ROUTER-FORWARD
    -A FORWARD -m mark --mark 0x20000/0x20000 -j ACCEPT
    -A KUBE-ROUTER-FORWARD -d ${address} -j KUBE-POD-FW-A
    -A KUBE-ROUTER-FORWARD -d ${address} -m physdev --physdev-is-bridged -j KUBE-POD-FW-A
    -A KUBE-ROUTER-FORWARD -s ${address} -j KUBE-POD-FW-A
    -A KUBE-POD-FW-A -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
    -A KUBE-POD-FW-A -m conntrack --ctstate INVALID -j DROP
    -A KUBE-POD-FW-A -d ${address} -m addrtype --src-type LOCAL -j ACCEPT
    -A KUBE-POD-FW-A -d ${address} -j KUBE-NWPLCY-A
    -A KUBE-POD-FW-A -m mark ! --mark 0x10000/0x10000 -m limit --limit 10/min --limit-burst 10 -j NFLOG --nflog-group 100
    -A KUBE-POD-FW-A -m mark ! --mark 0x10000/0x10000 -j REJECT
    -A KUBE-POD-FW-A -j MARK --set-xmark 0x0/0x10000
    -A KUBE-POD-FW-A -j MARK --set-xmark 0x20000/0x20000
    -A KUBE-NWPLCY-A -p tcp -m set --match-set KUBE-DST-A dst --dport 80 -j MARK --set-xmark 0x10000/0x10000`,
})}`;

/** It refuses its own range from any other link, and passes its own marked packets by its table. */
export const tailscale = () =>
  `ip tuntap add tailscale0 mode tun; ip address add 100.64.0.1/32 dev tailscale0; ip link set tailscale0 up
   ip route add 100.64.0.2 dev tailscale0 table 52; ip rule add pref 5210 fwmark 0x80000/0xff0000 lookup main
   ip rule add pref 5250 fwmark 0x80000/0xff0000 unreachable; ip rule add pref 5270 lookup 52
${restore({
  filter: `-I INPUT -j ts-input
    -I FORWARD -j ts-forward
    -A ts-input -s 100.64.0.0/10 ! -i tailscale0 -j DROP
    -A ts-forward -i tailscale0 -j MARK --set-xmark 0x40000/0xff0000
    -A ts-forward -m mark --mark 0x40000/0xff0000 -j ACCEPT
    -A ts-forward -s 100.64.0.0/10 -o tailscale0 -j DROP
    -A ts-forward -o tailscale0 -j ACCEPT`,
  nat: `-I POSTROUTING -j ts-postrouting
    -A ts-postrouting -m mark --mark 0x40000/0xff0000 -j MASQUERADE`,
})}`;

/** The pod is on a second interface, and a mark keeps the replies of a hostPort on the first. */
export const eks = ({ address }) =>
  `ip tuntap add eth1 mode tap; ip link set eth1 up; ip route add default dev eth1 table 2
   ip rule add pref 512 to ${address} lookup main; ip rule add pref 1024 fwmark 0x80/0x80 lookup main
   ip rule add pref 1536 from ${address} lookup 2; sysctl -qw net.ipv4.conf.uplink.rp_filter=2
${restore({
  mangle: `-A PREROUTING -i uplink -m addrtype --dst-type LOCAL --limit-iface-in -j CONNMARK --set-xmark 0x80/0x80
    -A PREROUTING -i veth+ -j CONNMARK --restore-mark --nfmask 0x80 --ctmask 0x80`,
  nat: `-A POSTROUTING -j AWS-SNAT-CHAIN-0
    -A AWS-SNAT-CHAIN-0 -d 10.42.0.0/16 -j RETURN
    -A AWS-SNAT-CHAIN-0 ! -o vlan+ -m addrtype ! --dst-type LOCAL -j SNAT --to-source 192.0.2.1 --random-fully`,
})}`;
