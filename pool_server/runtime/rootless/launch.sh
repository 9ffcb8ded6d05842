# shellcheck shell=sh
# Runs on the host, in a container's folder, as root of a new user and mount namespace.
# $1 and $2 are mount and bwrap, $3 is the overlay's layers, and the rest are cgroups to join.
set -e
mount=$1 bwrap=$2 layers=$3
shift 3
for cgroup; do echo 0 >"$cgroup"; done
# Short of memory, the kernel should take a container before the server.
echo 500 >/proc/self/oom_score_adj
# Not bwrap's own --overlay: it lacks `volatile`, so each removal would flush the whole disk.
"$mount" -nci -t overlay -o "userxattr,volatile,lowerdir=$layers,upperdir=upper,workdir=work" overlay root
# An image whose bash leads to /proc/self/exe must not get to write to the user's bwrap.
if [ -w "$bwrap" ]; then "$mount" -nci -o bind,ro,nosuid,nodev "$bwrap" "$bwrap"; fi
# shellcheck disable=SC2016 # The container's bash expands it.
exec "$bwrap" --info-fd 3 --block-fd 4 --json-status-fd 5 --seccomp 6 --args 7 \
    bash --norc -pc '. /dev/.swe-pool/init' 3>&1 4<&0 5>status 6<../.seccomp 7<arguments
