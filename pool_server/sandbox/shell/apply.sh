# shellcheck shell=bash disable=SC2154 # Follows git.sh.
# Apply the patch in the input to a tree that is as leased. Print how, and then the paths that it
# touched, each ended by a NUL. If nothing applies it, exit with REJECTED.
REJECTED=65
open_base "$1"
patch=$own/input
# An image's index is stale in every container, and a script's first `git status` would read each
# file again. Ours has the same entries, and is fresh.
[[ $same_index && -f .git/index ]] && cat "$own/base-index" 2>/dev/null >.git/index

applied() {
    printf '%s\0' "$1"
    if [[ $1 == fuzz || $1 == three-way ]]; then
        cp "$own/base-index" "$own/index"
        find_changes
        printf '%s\0' "${changed[@]}" "${removed[@]}"
        list_strays
    else
        # Reversed as well, for the old name of a renamed file.
        { git apply --numstat -z "$patch" && git apply --numstat -z -R "$patch"; } 2>/dev/null |
            while IFS= read -r -d '' entry; do printf '%s\0' "${entry#*$'\t'*$'\t'}"; done
    fi
    exit 0
}

# Apply to the tree $1 in the index, and overwrite the files that this changes.
apply_over() {
    local kind path written=() deleted=()
    with_blobs git read-tree "$1" && with_blobs git apply --cached --whitespace=nowarn "$patch" &&
        with_blobs git diff-index --cached -z --name-status --no-renames "$1" >"$own/list" || return
    while IFS= read -r -d '' kind && IFS= read -r -d '' path; do
        if [[ $kind == D ]]; then deleted+=("$path"); else written+=("$path"); fi
    done <"$own/list"
    remove_paths "${deleted[@]}"
    check_out "${written[@]}" 2>"$own/failure" && return
    # A name may be too long. Whether the disk is full is found out at the end.
    [[ $(<"$own/failure") == *'Permission denied'* ]] && cat "$own/failure" >&7 && exit 1
    restore_tree
    return 1
}

git apply --whitespace=nowarn "$patch" 2>"$own/complaint" && applied exact
exec 7>&2 2>/dev/null
restore_tree # Git checks before it writes, but writing can fail too.

# A file in the way that the image ignores; then a patch that carries the image's own edits.
apply_over "$tree" && applied exact
[[ $head ]] && apply_over "$head" && applied exact
# From here on, the official harness's ways. First with the repository's line-end conversions.
repo_git apply --whitespace=nowarn "$patch" && applied exact

cp "$own/base-index" "$own/index"
git update-index -q --refresh >/dev/null
with_blobs git apply --3way --whitespace=nowarn "$patch" >/dev/null && applied three-way
restore_tree

if type -P patch >/dev/null; then
    # `patch` passes over a binary section and may still report success.
    [[ $(<"$patch") == *$'\nGIT binary patch\n'* ]] && binary=1 || binary=0
    patch --batch --forward --fuzz=5 --no-backup-if-mismatch -r - -p1 -i "$patch" >"$own/patched"
    fitted=$?
    # Unlike git it writes there, where no check of ours looks and the script's git runs hooks.
    if [[ $(<"$own/patched") =~ [\ \'\"/]\.git(/|[\'\"[:space:]]|$) ]]; then
        echo "the patch writes into .git" >&7
        exit "$REJECTED"
    fi
    ((fitted == 0 && !binary)) && applied fuzz
    # Part of it was there already, and now all of it is.
    find_changes
    if [[ ${changed[*]}${removed[*]}$(list_strays | wc -c) != 0 ]]; then
        git apply --check --reverse "$patch" && applied fuzz
    fi
    (restore_tree) # To give back the room that it took.
else
    echo "the image has no \`patch\` program to try it with fuzz" >>"$own/complaint"
fi
# The patch is to blame only if the tree had room for it.
probe=$(mktemp "$top/.swe-pool-XXXXXX" 2>&7) || exit
{ cat "$patch" && head -c 1048576 /dev/zero; } >"$probe" 2>&7
room=$?
rm -f "$probe"
((room == 0)) || exit 1
cat "$own/complaint" >&7
exit "$REJECTED"
