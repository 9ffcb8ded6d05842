#!/usr/bin/env bash
# Usage: need.sh GROUP...
# Gets what is missing of these groups of apt-packages.txt, and as root of each GROUP-root too.
set -euo pipefail
scripts=$(dirname "$0")
# shellcheck source=scripts/lib.sh
source "$scripts/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

missing=()
while read -r group sign package; do
    ((EUID != 0)) || group=${group%-root}
    [[ -n $group && " $* " == *" $group "* ]] || continue
    [[ $sign == /* && -e $sign ]] || has "$sign" || missing+=("$package")
done <"$scripts/apt-packages.txt"

((${#missing[@]} == 0)) || install_packages "${missing[@]}"

# Debian starts a server that it installs. The tests start their own, so stop one that we brought.
if [[ -d /run/systemd/system ]]; then
    [[ " ${missing[*]:-} " != *" prometheus "* ]] || systemctl disable --now --quiet prometheus
    [[ " ${missing[*]:-} " != *" nginx"* ]] || systemctl disable --now --quiet nginx
fi
