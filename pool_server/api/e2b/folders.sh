# shellcheck shell=bash
# Usage: ACTION PATH [DEPTH | DESTINATION]
# Prints ten fields for each entry, each ended by a NUL. Exits with 44 or 45 to say why it cannot.
action=$1 path=$2

describe() { find "$@" -printf '%p\0%y\0%Y\0%l\0%s\0%m\0%M\0%u\0%g\0%Ts\0'; }
require() { [[ -e $path || -L $path ]] || exit 44; }

case $action in
stat)
    require
    describe "$path" -maxdepth 0
    ;;
list)
    require
    [[ -d $path ]] || { echo "$path is not a folder" >&2 && exit 1; }
    describe -H "$path" -mindepth 1 -maxdepth "$3"
    ;;
make)
    [[ -d $path ]] && exit 45
    mkdir -p -- "$path" && describe "$path" -maxdepth 0
    ;;
move)
    require
    mkdir -p -- "${3%/*}/" && mv -fT -- "$path" "$3" && describe "$3" -maxdepth 0
    ;;
remove) rm -rf -- "$path" ;;
esac
