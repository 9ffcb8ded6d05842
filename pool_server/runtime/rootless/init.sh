# shellcheck shell=bash
# A container's first process. It reaps orphans, and starts the process of each stream. Nothing
# enters from the host, so every process has the limits and the filter that this one has.
#
# A line on `requests` names a stream's four FIFOs. Its input begins with the command to run.
trap '' HUP INT QUIT TERM USR1 USR2 ALRM PIPE
exec 3<>/dev/.swe-pool/requests
echo ready || exit # The server died before it knew of this container.
exec </dev/null >/dev/null 2>&1
# bash exits if it cannot fork, as when a command has taken every pid.
trap 'exec "$BASH" --norc -pc "$BASH_EXECUTION_STRING"' EXIT

__serve() {
    exec 3>"$1.status" <"$1.in" >"$1.out" 4>"$1.err" || exit
    echo >&3
    (
        exec 2>&4 3>&- 4>&-
        trap - HUP INT QUIT TERM USR1 USR2 ALRM PIPE
        LC_ALL=C read -r __size && LC_ALL=C read -r -N "$__size" __command && eval "$__command"
    )
    echo "$?" >&3
}

while :; do
    read -r -u 3 __stream && [[ $__stream ]] || continue
    __serve "/dev/.swe-pool/$__stream" &
    disown
done
