# shellcheck shell=bash
# Print a tar archive of what the folder $1 holds.
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
unset TAR_OPTIONS
cd -- "$1" || exit
# Look first, because no error can be sent once the archive has begun.
closed=$(find . \( ! -type l ! -readable -o -type d ! -executable \) -print -quit 2>/dev/null)
if [[ $closed ]]; then
    echo "${closed#./}: Permission denied" >&2
    exit 1
fi
tar -cf - . || (($? == 1)) # 1 means that a file changed as it was read, as logs do.
