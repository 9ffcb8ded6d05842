# shellcheck shell=bash
# Write stdin to $1, and give it the mode $2 if there is one.
# The upload is complete before this starts, so a broken one changes nothing.
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
if [[ -p $1 ]]; then
    echo "it is not a regular file" >&2
    exit 1
fi
mkdir -p -- "${1%/*}/" || exit
[[ -z $2 ]] || umask 077 # Nobody else may read a new file before it has its mode.
cat >"$1" || exit
[[ -z $2 ]] || chmod -- "$2" "$1"
