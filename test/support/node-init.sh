#!/bin/bash
# The first process of a throwaway node, already in its own namespaces. The node lives until stdin closes.
# Usage: node-init.sh DIR IPTABLES_MODE PROCESS_NAME
set -euo pipefail
dir=$1 mode=$2 name=$3

overlay() {
  mkdir -p "$dir/upper$1" "$dir/work$1"
  mount -t overlay overlay -o "lowerdir=$1,upperdir=$dir/upper$1,workdir=$dir/work$1" "$1"
}
own() {
  mkdir -p "$dir$1" "$1"
  mount --bind "$dir$1" "$1"
}

# Default paths are safe to use from here on.
overlay /etc
overlay /opt
overlay /usr
for path in /run /var/lib /var/log /etc/cni /opt/cni; do own "$path"; done
mkdir -p /etc/cni/net.d /opt/cni/bin /run/shims
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /dev/shm

if [ -s "$dir/cgroups" ]; then
  grep -q '^/sys/fs/cgroup ' "$dir/cgroups" || mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r path type options; do
    mkdir -p "$path"
    mount -t "$type" -o "$options" cgroup "$path"
  done <"$dir/cgroups"
  # The kubelet and dockerd write these, and no namespace covers them.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    stand_in=$(mktemp -p "$dir")
    echo "${setting#*=}" >"$stand_in"
    [ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$stand_in" "/proc/sys/${setting%=*}"
  done
fi
mount --make-rshared /

for program in ip{,6}tables; do
  for action in "" -save -restore; do ln -sf "/usr/sbin/$program-$mode$action" "/etc/alternatives/$program$action"; done
done
rm -f /etc/resolv.conf
echo "nameserver 127.0.0.1" >/etc/resolv.conf
hostname test-node

# A client on the far side of a veth, so that traffic arrives as it does from outside. There is no route beyond it.
echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
ip netns add client
ip -batch - <<'END'
link set lo up
link add uplink type veth peer name eth0 netns client
address add 192.0.2.1/24 dev uplink
address add 192.0.2.3/24 dev uplink
address add 2001:db8::1/64 dev uplink nodad
link set uplink up
END
ip -netns client -batch - <<'END'
address add 192.0.2.2/24 dev eth0
address add 2001:db8::2/64 dev eth0 nodad
link set eth0 up
END

printf %s "$name" >/proc/self/comm
echo ready
while read -r _; do :; done
