# shellcheck shell=bash
# Print the file $1. files.py tells failures apart by the system's words for them.
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
if [[ -e $1 && ! -f $1 && ! -d $1 ]]; then
    echo "it is not a regular file" >&2
    exit 1
fi
cat <"$1"
