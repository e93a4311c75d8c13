#!/bin/sh
# Usage: in-cgroups.sh DIR:DIR:... COMMAND...
set -e
IFS=:
for dir in $1; do echo $$ >"$dir/cgroup.procs"; done
shift
exec "$@"
