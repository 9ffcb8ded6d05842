# shellcheck shell=bash disable=SC2016 # The terminal's own bash expands them.
# Runs a program on a new terminal. $1 is a nonce, $2 and $3 are the columns and rows, and the rest
# is the program. Its first output is a mark with its pid and its terminal.
if ! __script=$(PATH=/usr/bin:/bin:$PATH builtin type -P script); then
    builtin echo 'the image has no `script`, which Debian has in bsdutils' >&2
    builtin kill -KILL "$BASHPID"
fi
# `script` takes its shell from SHELL, and that shell must not read BASH_ENV.
builtin printf -v __start '%q ' "$1" "$2" "$3" "${SHELL:-$BASH}" "${BASH_ENV-}" "${@:4}"
SWE_POOL_START="set -- $__start"'
    unset SWE_POOL_START
    command -p stty cols "$2" rows "$3"
    printf "\1%s %s %s\2" "$1" $$ "$(command -p tty)"
    SHELL=$4
    if [[ $5 ]]; then BASH_ENV=$5; else unset BASH_ENV; fi
    shift 5
    exec -- "$@"' SHELL=$BASH BASH_ENV='' exec "$__script" -qefc 'eval "$SWE_POOL_START"' /dev/null
