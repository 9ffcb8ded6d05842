# shellcheck shell=bash disable=SC2154 # A base sets top, head, tree and the objects.
# Shared by the programs that work on the tree. They use a git folder of their own, made for the
# one run, so that the agent's index, configuration and history neither matter nor change.
#
# A base is that folder as a tar file: an index of the tree as leased, its trees, and the blobs
# that the repository lacks. Other blobs are read from the repository.
set -o pipefail
# shellcheck disable=SC2034 # The programs that follow use them.
UNFIT=64 BLOBS_LOST=66
export LC_ALL=C

for tool in git tar xargs; do
    if ! type -P "$tool" >/dev/null; then
        echo "the image has no $tool, which diffs and patches need" >&2
        exit "$UNFIT"
    fi
done

for parent in /tmp /var/tmp /dev/shm; do
    own=$(mktemp -d "$parent/.swe-pool-XXXXXX" 2>/dev/null) && break
done
[[ -d $own ]] || exit
trap 'rm -rf "$own"' EXIT

# Run git in the tree's own repository.
repo_git() {
    (
        unset GIT_INDEX_FILE
        GIT_DIR=$top/.git exec git -c core.hooksPath=/dev/null -c core.fsmonitor= "$@"
    )
}

use_own_git() {
    cd -- "$top" || exit
    unset "${!GIT_@}" XDG_CONFIG_HOME
    export HOME=$own GIT_DIR=$own GIT_WORK_TREE=$top GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1 \
        GIT_LITERAL_PATHSPECS=1
}

# Only for commands that must read old content. Writing an object that the repository has would
# touch its pack, and an overlay file system would then copy the whole pack.
with_blobs() {
    GIT_ALTERNATE_OBJECT_DIRECTORIES=\"$objects\"$submodule_objects "$@"
}

# Stdin is a base of $1 bytes, and then the program's own input.
open_base() {
    head -c "$1" | tar -xf - --no-same-owner -C "$own" && cat >"$own/input" || exit
    # shellcheck source=/dev/null # capture_base.sh writes it.
    . "$own/facts"
    mkdir -p -- "$top"
    use_own_git
    cp "$own/base-index" "$own/index"
}

# Fill `changed` and `removed` with the indexed files that differ from the index.
find_changes() {
    local kind path
    changed=() removed=()
    git update-index -q --refresh >/dev/null
    git diff-files -z --name-status >"$own/list" || exit
    while IFS= read -r -d '' kind && IFS= read -r -d '' path; do
        if [[ $kind != D && (-f $path || -L $path) ]]; then
            changed+=("$path")
        else
            removed+=("$path")
        fi
    done <"$own/list"
}

# Fill `added` with the files that are neither indexed nor ignored.
find_additions() {
    local path
    added=()
    git ls-files -z --others --exclude-standard >"$own/list" || exit
    while IFS= read -r -d '' path; do
        [[ $path == */ ]] || added+=("$path") # A slash marks a nested repository.
    done <"$own/list"
}

# update_index OPTIONS -- PATH...
update_index() {
    local options=()
    while [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    shift
    (($# == 0)) || printf '%s\0' "$@" | git update-index "${options[@]}" -z --stdin || exit
}

# Print the files that are not indexed and were not there when the tree was leased, ignored or not.
list_strays() {
    git ls-files -z --others | sort -z | comm -z -23 - "$own/unindexed"
}

remove_paths() {
    local path
    for path; do
        rm -rf -- "./$path"
        path=${path%/}
        [[ $path == */* ]] && rmdir -p -- "${path%/*}" 2>/dev/null
    done
    return 0
}

check_out() {
    (($#)) || return 0
    # On fuse-overlayfs, unlinking a file that was renamed into place uncovers the image's.
    for _ in 1 2; do
        printf '%s\0' "$@" | with_blobs git checkout-index --force -z --stdin && return
    done
}

restore_tree() {
    cp "$own/base-index" "$own/index"
    list_strays >"$own/strays" && xargs -0 -r rm -rf -- <"$own/strays" || exit "$BLOBS_LOST"
    # An empty folder left behind could still be imported as a package.
    xargs -0 -r dirname -z -- <"$own/strays" | sort -zru | xargs -0 -r rmdir -p -- 2>/dev/null
    find_changes
    check_out "${changed[@]}" "${removed[@]}" || exit "$BLOBS_LOST"
}
