# shellcheck shell=bash disable=SC2154 # sessions.py sets the variables.
# Carries a shell's state from one command's bash to the next. No bash outlives its command, so
# nothing that a command does can hang or end the shell.
#
# The state is written to $__shell_file.0 and .1 in turn, and $__shell_file names the whole one,
# so a bash that is killed halfway leaves the earlier state. Nothing here forks after the first.
__shell_save() {
    __shell_status=$? __shell_options=$SHELLOPTS
    builtin set +aefuvxC
    builtin trap - ERR DEBUG RETURN
    [[ $__shell_file ]] || return "$__shell_status"
    builtin set -- "$__shell_file" $((!__shell_slot))
    [[ -e $1 ]] || (builtin umask 077 && : >"$1" && : >"$1.0" && : >"$1.1")
    __shell_describe >"$1.$2" && builtin echo "$2" 1<>"$1" ||
        builtin echo "[swe-pool: cannot keep the shell's state: is /dev/shm full?]" >&19
    return "$__shell_status"
}

__shell_describe() {
    builtin umask -p
    for __shell_each in c d n s t u v; do
        builtin printf 'ulimit -S -%s ' $__shell_each
        builtin ulimit -S -$__shell_each
    done
    builtin shopt -p
    builtin unset -f __shell_save __shell_describe __shell_resume
    builtin declare -f
    for ((__shell_each = ${#DIRSTACK[@]} - 1; __shell_each > 0; __shell_each--)); do
        builtin printf 'builtin pushd -n %q\n' "${DIRSTACK[__shell_each]}"
    done
    builtin printf 'builtin cd -- %q || { __shell_gone=%q; builtin cd .; }\n' "$PWD" "$PWD"
    builtin alias -p
    # Each bash has its own of these.
    builtin unset -v __shell_{file,slot,command,each,gone} BASH_{ALIASES,ARGV0,CMDS,COMMAND} \
        BASH_{EXECUTION_STRING,REMATCH,SUBSHELL} BASHPID DIRSTACK EPOCH{REALTIME,SECONDS} \
        FUNCNAME GROUPS HISTCMD LINENO PIPESTATUS PWD RANDOM SRANDOM
    builtin export -n __shell_status __shell_options
    builtin declare -p
}

# Returns the last command's status, for `$?`.
__shell_resume() {
    builtin trap '{ __shell_save; } 19>&2 2>/dev/null' EXIT
    if [[ ${__shell_gone-} ]]; then
        builtin echo "[swe-pool: nothing ran, since $__shell_gone is gone. The shell is in $PWD]" >&2
        __shell_command='(exit 1)'
    fi
    builtin local IFS=: option
    for option in ${__shell_options-}; do
        case $option in
            xtrace | verbose) __shell_command="builtin set -o $option; $__shell_command" ;;
            *) builtin set -o "$option" ;;
        esac
    done
    return "${__shell_status:-0}"
}

if builtin read -r __shell_slot <"$__shell_file"; then
    # What the profile set and the shell has since unset must go again.
    builtin set +euC
    builtin compgen -e -A function -X '__shell_*' >"$__shell_file.$((!__shell_slot))"
    builtin mapfile -t __shell_each <"$__shell_file.$((!__shell_slot))"
    builtin unset "${__shell_each[@]}" __shell_each
    builtin unalias -a
    builtin export PWD
    # Each bash has arrays of its own, and to assign to them would end a forked one.
    IFS='' builtin read -r -d '' __shell_each <"$__shell_file.$__shell_slot"
    __shell_each=${__shell_each//$'\n'declare -ar BASH_/$'\n'#}
    builtin eval "${__shell_each//$'\n'declare -a BASH_/$'\n'#}"
fi >/dev/null 2>&1
