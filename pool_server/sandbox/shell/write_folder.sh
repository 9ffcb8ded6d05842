# shellcheck shell=bash
# Add the tar archive on stdin to the folder $1. Modes are kept, and the owner is whoever runs this.
export LC_ALL=C PATH=/usr/bin:/bin:$PATH
# Or a folder `bin` would replace the link /bin. BusyBox has no such flag, and ignores the variable.
export TAR_OPTIONS=--keep-directory-symlink
mkdir -p -- "$1" && cd -- "$1" && tar -xpof -
