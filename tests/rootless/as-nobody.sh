#!/usr/bin/env bash
# Usage: unshare --mount as-nobody.sh HOME "GIFT..." CGROUPS NEEDED_FOLDERS COMMAND...
# Runs a command as the user nobody, who may not use Docker. The gifts are what a cluster's account
# may or may not have: `ids` and `tun`. CGROUPS and NEEDED_FOLDERS have a path on each line.
# All changes are to this mount namespace.
set -euo pipefail
home=$1 gifts=" $2 " cgroups=$3 needed=$4
shift 4
as_nobody=(setpriv --reuid 65534 --regid 65534 --clear-groups)
stage=$(mktemp -d "$home/stage.XXXXXX")
mount -t tmpfs -o mode=755 tmpfs "$stage"

: >"$stage/ids"
[[ $gifts != *" ids "* ]] || echo nobody:2000000:65536 >"$stage/ids"
mount --bind "$stage/ids" /etc/subuid
mount --bind "$stage/ids" /etc/subgid
mknod -m "$([[ $gifts == *" tun "* ]] && echo 666 || echo 600)" "$stage/tun" c 10 200
mount --bind "$stage/tun" /dev/net/tun

# Python or the project may lie in root's home. That is covered, and only they are put back.
mapfile -t folders <<<"$needed"
for number in "${!folders[@]}"; do
    mkdir "$stage/$number"
    mount --bind "${folders[number]}" "$stage/$number"
done
mount -t tmpfs -o mode=755 tmpfs ~root
for number in "${!folders[@]}"; do
    [[ ${folders[number]} == ~root/* ]] || continue
    mkdir -p "${folders[number]}"
    mount --bind "$stage/$number" "${folders[number]}"
done

while read -r cgroup; do
    [[ -z $cgroup ]] || echo $$ >"$cgroup/cgroup.procs"
done <<<"$cgroups"
exec "${as_nobody[@]}" env -u DOCKER_HOST -u DOCKER_CONFIG -u XDG_RUNTIME_DIR \
    HOME="$home" USER=nobody "$@"
