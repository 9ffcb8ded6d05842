# shellcheck shell=bash
# Serves one stream, a command at a time. Follows kill_tree.sh and attend.sh.
# $1 is runner.sh, $2 a nonce.
#
# Each command is a new bash, started before its request comes. Its output goes through two
# relays, so that a job left in the background can be cut off from the stream and still write.
# Marks of the form \1 NONCE WORDS \2 tell the server where output ends.
#
# Descriptors: 3 and 9 the stream's stdout and stderr, 4 its stdin, 5 and 6 the relays,
# 7 the watchdog, 8 a pipe on which children leave notes for this shell.
runner=$1 nonce=$2 workdir=$PWD
exec 3>&1 9>&2 4<&0 </dev/null >/dev/null 2>&1 8<> <(:)
cd / || exit

relay() {
    local copier
    exec 3>&- 4<&- 5>&- 6>&- 7>&- 9>&-
    trap 'kill -KILL "$copier"; wait "$copier"; echo >&8; exec cat >/dev/null 8>&-' USR1
    while :; do
        cat <&0 8>&- &
        copier=$!
        wait "$copier"
        case $? in
            0) exit ;;
            1 | 141) exec >/dev/null ;; # The stream is gone; the writers must not notice.
        esac
    done
}

start_relays() {
    exec 5> >(relay >&3)
    relays=("$!")
    exec 6> >(relay >&9)
    relays+=("$!")
}

retire_relays() {
    kill -USR1 "${relays[@]}" && read -r -t 5 -u 8 && read -r -t 5 -u 8
}

# It lives here rather than in the server, so that a timeout holds when the server is dead.
watchdog() {
    local leader tag limit live
    exec 3>&- 9>&-
    while read -r leader tag limit live; do
        if [[ $live ]]; then
            attend "$leader" "$tag" "$live"
        else
            read -r -t "$limit" && continue
            kill_tree "$leader" "$tag"
        fi
        read -r
    done
}

# Whether the command left a process that may still hold the relays' pipes. The first process has
# adopted it, or one of its ancestors.
left_a_job() {
    local path stat
    for path in /proc/[0-9]*; do
        [[ $known == *" $path "* ]] && continue
        read -r stat <"$path/stat" && [[ ${stat##*) } != ?\ 1\ * ]] || return 0
    done
    return 1
}

count_oom_kills() {
    local text=''
    read -r -d '' text <"$memory_events"
    [[ $text == *'oom_kill '* ]] || text='oom_kill 0'
    text=${text##*oom_kill }
    oom_kills=${text%%[!0-9]*}
}

# The runner restores these. Here they would slow down every start.
restore=("${LC_ALL-}" "${BASH_ENV-}" "$(compgen -e -X '!SHELL')" "$workdir")
unset BASH_ENV OLDPWD
export LC_ALL=C SHLVL=0 SHELL
# The image's PATH may begin with a folder in which another user has put a `cat` or a `setsid`.
PATH=/usr/bin:/bin:$PATH
export HOSTNAME # Podman leaves it out of an exec's environment.

memory_events=/sys/fs/cgroup/memory.events
[[ -r $memory_events ]] || memory_events=/sys/fs/cgroup/memory/memory.oom_control
setsid=$(type -P setsid) || {
    printf 'the image has no setsid, which the pool needs' >&3
    exit 64
}
exec 7> >(watchdog)
start_relays
count_oom_kills
printf '\1%s ready %s %s\2' "$nonce" "$oom_kills" "$UID" >&3

while :; do
    processes=(/proc/[0-9]*)
    known=" ${processes[*]} "
    # The pipes are opened anew, so that a mode that one command sets on them goes with it.
    # shellcheck disable=SC2016 # The new bash expands them.
    SWE_POOL_RUNNER=$runner "$setsid" "$BASH" --noprofile --norc -lc \
        'eval "$SWE_POOL_RUNNER"; builtin eval "$BASH_EXECUTION_STRING"' bash "${restore[@]}" \
        >/dev/fd/5 2>/dev/fd/6 5>&- 6>&- 9>&-
    status=$?
    if ! read -r -t 0 -u 8; then
        # With no note, no command ran: the stream has ended, or the runner was killed waiting.
        ((status == 0)) || exit 75
        exit 0
    fi
    read -r -u 8 nonce live
    echo >&7
    if [[ $live ]]; then
        # The watchdog is reading the stream, until the server tells it to let go.
        printf '\1%s exited\2' "$nonce" >&5
        read -r -u 8
    fi
    count_oom_kills
    left_a_job && jobs_left=1 || jobs_left=0
    printf '\1%s end\2' "$nonce" >&6
    printf '\1%s end %s %s %s\2' "$nonce" "$status" "$oom_kills" "$jobs_left" >&5
    if ((jobs_left)); then
        read -r -u 4 # The server has both marks, or is gone.
        retire_relays || exit
        start_relays
        printf '\1%s quiet\2' "$nonce" >&9
        printf '\1%s quiet\2' "$nonce" >&3
    fi
done
