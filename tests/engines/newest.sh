#!/usr/bin/env bash
# Usage: newest.sh FOLDER [PYTEST ARGUMENTS]
# Unpacks Debian sid's dockerd and containerd into FOLDER, installs nothing, and tests on them.
# runc stays the machine's, since sid's needs a newer C library.
set -euo pipefail
folder=$(realpath -m "$1")
shift
if [[ ! -d $folder/root ]]; then
    mkdir -p "$folder"/{lists,cache/archives}/partial
    keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    echo "deb [signed-by=$keyring] http://deb.debian.org/debian sid main" >"$folder/sources.list"
    apt=(apt-get -qq -o "Dir::Etc::sourcelist=$folder/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$folder/lists" -o "Dir::Cache=$folder/cache" -o APT::Sandbox::User=root)
    "${apt[@]}" update
    (cd "$folder" && "${apt[@]}" download docker.io/sid containerd/sid)
    for package in "$folder"/*.deb; do dpkg-deb --extract "$package" "$folder/draft"; done
    rm -r "$folder"/{lists,cache,*.deb}
    mv "$folder/draft" "$folder/root"
fi
export PATH=$folder/root/usr/sbin:$folder/root/usr/bin:$PATH TEST_IMAGE_STORE=containerd
dockerd --version
(($#)) || set -- tests/engines tests/nodes tests/conformance tests/faults tests/warm
exec python -m tests.engines "$@"
