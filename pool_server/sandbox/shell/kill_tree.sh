# shellcheck shell=bash
# Kill all that one command started. Only builtins: the container may have no pids left.
# A process is the command's by its group, by parent, or by the tag: the runner sets an unused
# resource limit to it, which neither setsid, a double fork nor `env -i` sheds.
kill_tree() {
    local leader=$1 tag=$2 grew=1 path pid stat limits parent group
    local -A doomed=()
    kill -STOP -- "-$leader"
    # Stop before killing, so that none can fork or orphan a child while we look.
    while ((grew)); do
        grew=0
        for path in /proc/[0-9]*; do
            pid=${path#/proc/} stat='' limits=''
            [[ ${doomed[$pid]} ]] && continue
            read -r -d '' stat <"$path/stat"
            read -r -d '' limits <"$path/limits"
            stat=${stat##*) ? }
            parent=${stat%% *} group=${stat#* }
            if [[ ${group%% *} == "$leader" || ${doomed[${parent:-0}]} || $limits == *" $tag "* ]]; then
                kill -STOP "$pid"
                doomed[$pid]=1 grew=1
            fi
        done
    done
    # The leader goes last: its death sends the reply.
    unset "doomed[$leader]"
    kill -KILL "${!doomed[@]}" "$leader"
} 2>/dev/null
