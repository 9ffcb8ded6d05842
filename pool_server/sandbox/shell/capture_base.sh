# shellcheck shell=bash disable=SC2154 # Follows git.sh.
# Print the top of the repository that holds the folder $1, a NUL, and its base.
# With no folder, guess: the image's working folder, or else the first repository near the root.
if [[ ! $1 ]]; then
    for guess in "$PWD"/.git /*/.git /{home,opt,srv,work*}/*/.git; do
        [[ -e $guess ]] && break
    done
    set -- "${guess%/.git}/"
fi
largest_blob=$((256 << 10)) blob_budget=$((8 << 20))

if ! cd -- "$1" 2>/dev/null; then
    echo "cwd: $1 is not a folder in the image" >&2
    exit "$UNFIT"
fi
top=$PWD
until [[ -e $top/.git || -z $top ]]; do top=${top%/*}; done
if [[ -z $top && $PWD != / ]]; then # Some images hold their one repository a level lower.
    lower=("$PWD"/*/.git)
    [[ ${#lower[@]} == 1 && -e ${lower[0]} ]] && top=${lower[0]%/.git}
fi
if [[ -z $top ]] || ! objects=$(repo_git rev-parse --git-path objects); then
    echo "cwd: $1 is not in a git repository of the image" >&2
    exit "$UNFIT"
fi
cd -- "$top" || exit
head=$(repo_git rev-parse --quiet --verify 'HEAD^{commit}')
hash=$(repo_git config extensions.objectFormat)
mkdir -p "$own"/{info,objects/pack,refs}
excludes=$(repo_git config --path core.excludesFile) || excludes=~/.config/git/ignore
for file in "$excludes" "$(repo_git rev-parse --git-path info/exclude)"; do
    [[ -f $file ]] && cat -- "$file" && echo
done >"$own/info/exclude"
# What running the tests leaves behind is no part of a fix, whether or not the project ignores it.
printf '%s\n' __pycache__/ '*.py[co]' .{pytest,mypy,ruff}_cache/ .hypothesis/ .{t,n}ox/ \
    .coverage .eslintcache .nyc_output/ .phpunit.result.cache '**/node_modules/.cache/' \
    >>"$own/info/exclude"

# Print what the repository at `top` tracks, with the prefix $1. The files of a submodule stand in
# its place, so that a change to one is a change like any other.
list_tracked() {
    local entry path store
    repo_git -C "$top" ls-files -z --stage >"$own/list-${#1}" || exit
    while IFS= read -r -d '' entry; do
        path=${entry#*$'\t'}
        if [[ $entry != 160000* ]]; then
            printf '%s 0\t%s\0' "${entry%% [0-3]$'\t'*}" "$1$path"
        elif store=$(top=$top/$path repo_git rev-parse --git-path objects 2>/dev/null); then
            submodule_objects+=:\"$store\"
            top=$top/$path list_tracked "$1$path/"
        fi
    done <"$own/list-${#1}"
}
submodule_objects=''
list_tracked '' >"$own/list"
rm "$own"/list-*

use_own_git
echo 'ref: refs/heads/none' >"$own/HEAD"
# Bytes as they are, whatever the tree's own attributes say.
echo '* -text -filter -ident !eol !working-tree-encoding !diff !merge' >"$own/info/attributes"
printf '[core]\nrepositoryFormatVersion=%s\nfileMode=true\ncompression=1\nfsync=none\n%s\n' \
    "$((${#hash} > 0))" "${hash:+[extensions] objectFormat=$hash}" >"$own/config"

# Start from what is tracked, which may be ignored too.
git update-index -z --index-info <"$own/list" || exit
find_changes
update_index --force-remove -- "${removed[@]}"
find_additions

# A base is sent with every diff, so large build products are only named in it.
carried=() named=()
if ((${#changed[@]} + ${#added[@]})); then
    printf '%s\0' "${changed[@]}" "${added[@]}" | xargs -0 stat --printf '%s %n\0' -- >"$own/list"
    while IFS= read -r -d '' entry; do
        size=${entry%% *} path=${entry#* }
        if [[ -L $path ]] || ((size <= largest_blob && (blob_budget -= size + 64) > 0)); then
            carried+=("$path")
        else
            named+=("$path")
        fi
    done <"$own/list"
fi
update_index --add --replace -- "${carried[@]}"
update_index --add --replace --info-only -- "${named[@]}"

# Trees go to memory first: thousands of small files are slow on an overlay.
trees=$(mktemp -d /dev/shm/.swe-pool-XXXXXX) || exit
trap 'rm -rf "$own" "$trees"' EXIT
tree=$(GIT_OBJECT_DIRECTORY=$trees git write-tree --missing-ok) || exit
export GIT_ALTERNATE_OBJECT_DIRECTORIES=$trees
git cat-file --batch-all-objects --batch-check='%(objectname)' |
    git pack-objects -q --window=0 "$own/objects/pack/pack" >/dev/null || exit
rm -rf "$own"/objects/??

git ls-files -z --others | sort -z >"$own/unindexed" || exit
# Git compares whole seconds. An edit in the second that made a file could pass for none.
printf -v now '%(%s)T' -1
if [[ $(git ls-files --debug) == *"ctime: $now:"* ]]; then
    # Entered again, such a file has no times, and is always read. They follow its name's NUL.
    git ls-files -z --stage --debug | grep -az -B1 --no-group-separator "ctime: $now:" |
        sed -zE 's/^(  [^\n]*\n)+//;/^$/d' >"$own/list" &&
        git update-index -z --index-info <"$own/list" || exit
fi

same_index=''
[[ $(git ls-files --stage -v | cksum) == "$(repo_git ls-files --stage -v | cksum)" ]] && same_index=1
printf 'top=%q objects=%q submodule_objects=%q head=%q tree=%q same_index=%q\n' \
    "$top" "$objects" "$submodule_objects" "$head" "$tree" "$same_index" >"$own/facts"
mv "$own/index" "$own/base-index"
rm "$own/list"
printf '%s\0' "$top"
tar -cf - -C "$own" .
