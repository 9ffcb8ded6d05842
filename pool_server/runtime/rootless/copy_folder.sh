# shellcheck shell=sh
# Runs on the host, in a container's folder, as root of a new user and mount namespace.
# Prints a tar file of the container's folder $3, or nothing if that is gone. $1 is mount, and $2
# is the image's layers.
"$1" -nci -t overlay -o "ro,nodev,userxattr,lowerdir=upper:$2" overlay root || exit
wanted=$(pwd -P)/root${3%/}
# A link would lead into the host's files.
cd -P "$wanted" 2>/dev/null && [ "$(pwd -P)" = "$wanted" ] || exit 0
tar --create --numeric-owner .
# 1 means that a file changed meanwhile.
[ $? -le 1 ]
