# shellcheck shell=bash
# Do what a login shell does at its start, and print the files it read, a NUL, and a script that
# has the same effect on a new shell.
exec 19>&1 >/dev/null 2>&1
declare -A __before=() __read=()
for __name in $(compgen -v); do __before[$__name]=${!__name-}; done
__shopts=$BASHOPTS __sets=$SHELLOPTS __limits=$(ulimit -a)

# Debian's profile resets PATH. The image's own goes back in, behind what the profile put first.
__keep_path() {
    local IFS=: __folder __lost='' __first='' __last='' __met=''
    for __folder in ${__before[PATH]}; do [[ :$PATH: == *":$__folder:"* ]] || __lost=1; done
    [[ $__lost ]] || return 0
    for __folder in $PATH; do
        if [[ :${__before[PATH]}: == *":$__folder:"* ]]; then
            __met=1
        elif [[ $__met ]]; then
            __last+=:$__folder
        else
            __first+=$__folder:
        fi
    done
    PATH=$__first${__before[PATH]}$__last
}

set -T
trap '__read[${BASH_SOURCE[0]:-.}]=' DEBUG
# shellcheck source=/dev/null
{
    [[ -r /etc/profile ]] && . /etc/profile
    __keep_path
    for __name in ~/.bash_profile ~/.bash_login ~/.profile; do
        if [[ -r $__name ]]; then
            . "$__name"
            break
        fi
    done
    [[ -r ${BASH_ENV-} ]] && . "$BASH_ENV"
} 19>&-
trap - DEBUG
set +T
__new_sets=$SHELLOPTS
set +euxv

__describe() {
    local IFS=$' \t\n' __name __flag __options=''
    for __name in "${!__read[@]}"; do
        [[ $__name == /* ]] && printf '%s\n' "$__name"
    done
    # Not read today, but they would be.
    printf '%s\n' /etc/profile /etc/profile.d ~/.bash_profile ~/.bash_login ~/.profile ~/.bashrc \
        ~/.bash_aliases ${CONDA_PREFIX:+"$CONDA_PREFIX/etc/conda/activate.d"}
    printf '\0'

    for __name in ${BASHOPTS//:/ }; do
        [[ :$__shopts: == *":$__name:"* ]] || echo "shopt -s $__name"
    done
    for __name in ${__new_sets//:/ }; do
        [[ :$__sets: == *":$__name:"* ]] || __options+="set -o $__name;"
    done
    if [[ $(ulimit -a) != "$__limits" ]]; then
        for __flag in c d f l n s t u v; do echo "ulimit -S -$__flag $(ulimit -S "-$__flag")"; done
    fi
    umask -p
    for __name in "${!__before[@]}"; do
        declare -p "$__name" >/dev/null || echo "unset $__name"
    done
    for __name in $(compgen -v); do
        case $__name in
            BASH_ENV) ;;
            __before | __read | __name | __flag | __options | __shopts | __sets | __new_sets) continue ;;
            __limits | _ | BASH* | EPOCH* | *RANDOM | SECONDS | LINENO | FUNCNAME | HISTCMD) continue ;;
            PIPESTATUS | SHELLOPTS | PWD | OLDPWD | DIRSTACK | IFS) continue ;;
        esac
        [[ ${__before[$__name]+set} && ${__before[$__name]} == "${!__name-}" ]] ||
            declare -p "$__name"
    done
    # shellcheck disable=SC2046 # One word a name.
    echo export $(compgen -e)
    unset -f __describe __keep_path
    declare -f
    alias -p
    IFS=:
    printf '__options=%q __sourced=%q\n' "$__options" ":${!__read[*]}:"
    printf '\0'
}
__describe >&19
