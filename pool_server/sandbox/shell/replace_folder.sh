# shellcheck shell=bash
# Make $1 a new folder that belongs to the user $2. If $3 is set, fill it from the archive on stdin.
rm -rf -- "$1" && mkdir -p -- "$1" || exit
[[ -z $3 ]] || tar -xzf - -C "$1" || exit
chown -R -- "$2" "$1"
