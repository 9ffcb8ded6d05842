# shellcheck shell=bash disable=SC2154,SC2016 # The request sets the variables.
# The start of every command: wait for a request, prepare, and leave no trace.
# $1 and $2 are the container's LC_ALL and BASH_ENV, and $3 is its working folder. $4 is the
# request's header, in a new bash that the fork has started. supervisor.sh lists the descriptors.
set +m
__runner=$__pool_runner __workdir=$3 __header=$4
unset "${!__pool_@}"
unset -f relay {start,retire}_relays left_a_job count_oom_kills {before,after}_a_command
if [[ $1 ]]; then LC_ALL=$1; else unset LC_ALL; fi
# Short of memory, the kernel should take the command rather than the container.
echo 1000 2>/dev/null >/proc/self/oom_score_adj

# Anything but a whole request ends the stream, so that stray input can never run.
[[ $__header ]] || LC_ALL=C read -r -N 19 -u 4 __header || exit 0
[[ $__header == swe-pool* ]] || exit 1
if [[ $__header == swe-pool1* && ! $4 ]]; then
    __pool_runner=$__runner SHLVL=0 exec "$BASH" --noprofile --norc -lc \
        'eval "$__pool_runner"; builtin eval "$BASH_EXECUTION_STRING"' bash "$@" "$__header"
fi
[[ $2 ]] && export BASH_ENV=$2
LC_ALL=C read -r -N $((10#${__header:9})) -u 4 __request || exit 0
eval "$__request"
SECONDS=0

if ((__has_input)); then
    # Taken whole and first: a command that does not read its input must not jam the stream.
    for __file in {/tmp,/var/tmp,/dev/shm}/.swe-pool-input-$__tag; do
        { : >"$__file"; } 2>/dev/null && break
    done
    # shellcheck disable=SC2094 # It is read only after it is written.
    exec 5>"$__file" <"$__file" || exit
    rm -f -- "$__file"
    while :; do
        read -r -u 4 __size || exit 0
        ((__size)) || break
        # Not `head -c`: BusyBox's reads ahead.
        dd bs="$__size" count=1 iflag=fullblock <&4 >&5 2>/dev/null || exit
    done
fi

# Nothing follows a request but a hang-up, and then the caller has had its answer.
read -r -t 0 -u 4 && exit 0
echo "$BASHPID $__tag $__timeout $__warning $__live" >&7
if [[ $__live ]]; then
    read -r -t 30 -u 8 __file && exec <"$__file" || exit 1
fi
echo "$__nonce $__live" >&8
exec 4<&- 5>&- 7>&- 8>&-
PATH=${PATH#/usr/bin:/bin:} # The command gets the image's own.
ulimit -S -x "$__tag" 2>/dev/null

__refuse() {
    builtin printf '\1%s refused %s\2' "$__nonce" "$1" >&3
    builtin kill -KILL "$BASHPID"
}
__options='' __sourced=''
if ((__login)); then
    [[ -f /dev/shm/.swe-pool-$UID/login ]] || __refuse login # A pipe there would never open.
    # shellcheck source=/dev/null # install_login.sh writes it.
    . "/dev/shm/.swe-pool-$UID/login" 2>/dev/null || __refuse login
fi
CDPATH='' builtin cd -- "${__cwd:-$__workdir}" 2>/dev/null || __refuse cwd
builtin unset OLDPWD
((${#__env[@]} == 0)) || builtin export -- "${__env[@]}" 2>/dev/null || __refuse env
((__merge)) && exec 2>&1

builtin printf '\1%s start %s\2' "$__nonce" "$BASHPID" >&3
exec 3>&-
if ((__login)) && [[ -r ${BASH_ENV-} && $__sourced != *":$BASH_ENV:"* ]]; then
    # shellcheck source=/dev/null
    . "$BASH_ENV"
fi
# `bash -c` replaces itself with a lone program, and so saves a fork. `eval` would not.
if [[ $__program ]] && builtin hash -- "$__program" 2>/dev/null &&
    [[ ${BASH_CMDS[$__program]} && ! ${BASH_ALIASES[$__program]} ]]; then
    BASH_EXECUTION_STRING="exec $BASH_EXECUTION_STRING"
fi
builtin unset -f __refuse
builtin eval "builtin unset __size __request __has_input __file __tag __timeout __nonce __login \
    __runner __header __warning __live __cwd __workdir __env __merge __program __sourced __options; $__options"
