# shellcheck shell=bash
# Serves one stream, a command at a time. Follows kill_tree.sh and attend.sh.
# $1 is runner.sh, $2 a nonce. The loop itself is in jobs.py.
#
# Each command is a fork of this shell, made before its request comes, in a process group of its
# own. Its output goes through two relays, so that a job left in the background can be cut off
# from the stream and still write. Marks of the form \1 NONCE WORDS \2 tell the server where
# output ends. Every global name here begins with __pool_, so that the fork can drop them all.
#
# Descriptors: 3 and 9 the stream's stdout and stderr, 4 its stdin, 5 and 6 the relays,
# 7 the watchdog, 8 a pipe on which children leave notes for this shell.
__pool_runner=$1 __pool_ready=$2
# The runner restores these. Here they would slow down every start.
set -- "${LC_ALL-}" "${BASH_ENV-}" "$PWD"
exec 3>&1 9>&2 4<&0 </dev/null >/dev/null 2>&1 8<> <(:)
cd / || exit
unset BASH_ENV OLDPWD
export LC_ALL=C
# The image's PATH may begin with a folder in which another user has put a `cat`.
PATH=/usr/bin:/bin:$PATH
export HOSTNAME # Podman leaves it out of an exec's environment.

relay() {
    local copier
    exec 3<"$__pool_cat" 4<&- 5>&- 6>&- 7>&- 9>&-
    # Run by its descriptor, it has another name than cat, and `pkill cat` loses no output.
    trap 'kill -KILL "$copier"; wait "$copier"; echo >&8; exec cat >/dev/null 3<&- 8>&-' USR1
    while :; do
        exec -a cat /proc/self/fd/3 <&0 8>&- &
        copier=$!
        wait "$copier"
        case $? in
            0 | 126 | 127) exit ;;
            1 | 141) exec >/dev/null ;; # The stream is gone; the writers must not notice.
        esac
    done
}

start_relays() {
    exec 5> >(relay >&3)
    __pool_relays=("$!")
    exec 6> >(relay >&9)
    __pool_relays+=("$!")
}

retire_relays() {
    local _
    kill -USR1 "${__pool_relays[@]}" && read -r -t 5 -u 8 _ && read -r -t 5 -u 8 _
}

# It lives here rather than in the server, so that a timeout holds when the server is dead.
watchdog() {
    local leader tag limit warning live
    exec 3>&- 9>&-
    while read -r leader tag limit warning live; do
        # An empty line ends a command. Never count on it: a read that times out may have taken it.
        if [[ $live ]]; then
            attend "$leader" "$tag" "$live"
        elif [[ $leader ]]; then
            read -r -t "$limit" && continue
            # Interrupted, programs print what they have buffered. The leader must not end by it.
            ((warning)) && kill -STOP "$leader" && kill -INT -- "-$leader" &&
                read -r -t "$warning" && continue
            kill_tree "$leader" "$tag"
        fi
    done
}

# Whether the command left a process that may still hold the relays' pipes. The first process has
# adopted it, or one of its ancestors.
left_a_job() {
    local path stat
    for path in /proc/[0-9]*; do
        [[ $__pool_known == *" $path "* ]] && continue
        read -r stat <"$path/stat" && [[ ${stat##*) } != ?\ 1\ * ]] || return 0
    done
    return 1
}

count_oom_kills() {
    local text=''
    read -r -d '' text <"$__pool_events"
    [[ $text == *'oom_kill '* ]] || text='oom_kill 0'
    text=${text##*oom_kill }
    __pool_oom_kills=${text%%[!0-9]*}
}

before_a_command() {
    local processes=(/proc/[0-9]*)
    __pool_known=" ${processes[*]} "
    set -m # Only for the fork: with job control, `wait` would return when the command is stopped.
}

after_a_command() {
    local status nonce live jobs_left=0 _
    set +m
    wait $!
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
        read -r -u 8 _
    fi
    printf '\1%s end\2' "$nonce" >&6
    count_oom_kills
    left_a_job && jobs_left=1
    printf '\1%s end %s %s %s\2' "$nonce" "$status" "$__pool_oom_kills" "$jobs_left" >&5
    if ((jobs_left)); then
        read -r -u 4 _ # The server has both marks, or is gone.
        retire_relays || exit
        start_relays
        printf '\1%s quiet\2' "$nonce" >&9
        printf '\1%s quiet\2' "$nonce" >&3
    fi
}

__pool_events=/sys/fs/cgroup/memory.events
[[ -r $__pool_events ]] || __pool_events=/sys/fs/cgroup/memory/memory.oom_control
hash cat || {
    printf 'the image has no cat, which the pool needs' >&3
    exit 64
}
__pool_cat=${BASH_CMDS[cat]}
hash -r
exec 7> >(watchdog)
start_relays
unset -f watchdog attend kill_tree fit_cores
count_oom_kills
printf '\1%s ready %s %s\2' "$__pool_ready" "$__pool_oom_kills" "$UID" >&3
