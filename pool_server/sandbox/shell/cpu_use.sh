# shellcheck shell=bash
# Print how many threads want a core now, and the microseconds of CPU that the container has had.
# Only builtins: the container may have no pids left.
wanting=0 used=
for path in /proc/[0-9]*/task/[0-9]*/stat; do
    stat=
    read -r -d '' stat <"$path"
    [[ ${stat##*) } == R* ]] && ((wanting++))
done 2>/dev/null
if read -r _ used </sys/fs/cgroup/cpu.stat || read -r used </sys/fs/cgroup/cpuacct/cpuacct.usage; then
    [[ -e /sys/fs/cgroup/cpu.stat ]] || used=$((used / 1000))
    # One of them is this program.
    echo "$((wanting - 1)) $used"
fi 2>/dev/null
