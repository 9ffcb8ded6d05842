# shellcheck shell=bash
# Remove from every repository in the container all that its checkouts do not descend from, and
# print `image` or `volume` for each that changed. With nothing to hide, write and print nothing.
# A repository that cannot be read or cleaned is an error that names it.
#
# A checkout is a folder with a `.git`. A store is a git folder that holds objects: that of a
# checkout or a submodule, or a bare repository. The task is the checkout at the folder $1.
set -eo pipefail
shopt -s nullglob
unset "${!GIT_@}"
export LC_ALL=C GIT_NO_REPLACE_OBJECTS=1 GIT_NO_LAZY_FETCH=1 GIT_LITERAL_PATHSPECS=1
subject=''
trap '(($? == 0)) || echo "cannot hide the future${subject:+ of the repository at $subject}" >&2' EXIT

fail() {
    echo "$1" >&2
    exit 1
}

# git_in GIT_FOLDER WORK_TREE ARGS... Git asks no questions about the owner of a folder so named.
git_in() {
    type -P git >/dev/null || fail 'the image has no git'
    git -C "${2:-/}" --git-dir="$1" --work-tree="${2:-/}" \
        -c core.hooksPath=/dev/null -c core.fsmonitor= -c gc.auto=0 "${@:3}"
}

# Set `top` to the checkout that holds the path $1.
find_top() {
    top=$1
    until [[ ${folders[$top/]} ]]; do
        [[ $top ]] || return 1
        top=${top%/*}
    done
}

# Whether the checkout around the folder $2 tracks the path $1, as a file or a submodule.
is_tracked() {
    local top
    find_top "${2%/*}" && [[ $(git_in "${folders[$top/]}" "$top" ls-files -- "${1#"$top"/}") ]]
}

# Set `head` to the commit that the git folder $1 has checked out, or to nothing before the first.
read_head() {
    if head=$(git_in "$1" / rev-parse --quiet --verify HEAD); then
        git_in "$1" / cat-file -e "$head^{commit}"
    else
        git_in "$1" / symbolic-ref HEAD >/dev/null
    fi
}

# Report that the folder $1 changed. Root's new files in it go to the folder's owner.
changed() {
    local mount place=image
    [[ $UID != 0 || -O $1 ]] || find "$1" -user 0 -exec chown -h "$(stat -c %u:%g "$1")" {} +
    while read -r _ mount _; do
        printf -v mount %b "${mount//\\/\\0}"
        [[ $1/ != "$mount"/* && $mount != "$1"/* ]] || place=volume
    done </proc/self/mounts
    echo "$place"
}

search() {
    local folder
    if type -P find >/dev/null; then
        # A folder that is closed to the image's user is closed to its agent too.
        find / \( -path /proc -o -path /sys -o -path /dev \) -prune -o \
            \( -name .git -o -name HEAD \) -print0 2>/dev/null || (($? == 1 && UID != 0))
    else
        shopt -s globstar dotglob
        for folder in /*; do
            [[ -L $folder || $folder =~ ^/(proc|sys|dev)$ ]] ||
                printf '%s\0' "$folder"/**/.gi[t] "$folder"/**/HEA[D]
        done
    fi
}

find_repositories() {
    local path folder
    while IFS= read -r -d '' path; do
        folder=${path%/*} subject=${path%/*}
        case $path in
            '') ;;
            failed) subject='' && fail 'the search for repositories failed' ;;
            */HEAD) [[ ! -d $folder/objects || ! -d $folder/refs ]] || stores+=("$folder") ;;
            *)
                [[ ! -e $path || (-r $path && (-f $path || -x $path)) ]] || fail 'Permission denied'
                if [[ -f $path ]]; then
                    path=$(sed -n 's/^gitdir: //p' "$path")
                    [[ $path == /* ]] || path=$folder/${path:-.git}
                fi
                # Caches and vendored copies have a `.git` that leads nowhere.
                [[ -d $path/objects || -f $path/commondir ]] || continue
                checkouts+=("$folder")
                folders[$folder/]=$(readlink -f "$path")
                ;;
        esac
    done < <(search || printf 'failed\0')
}

# Fill `starts` with the commits at which the task and its submodules start. Where the given
# folder names no task, it may be any checkout outside the hidden folders that hold tools' caches.
find_starts() {
    local checkout
    if find_top "${here%/}"; then task=$top/; fi
    for checkout in "${checkouts[@]}"; do
        subject=$checkout
        read_head "${folders[$checkout/]}"
        if [[ $task ]]; then
            [[ $checkout/ == "$task" ]] ||
                { [[ $checkout == "$task"* ]] && is_tracked "$checkout" "$checkout"; } || continue
        elif [[ $checkout == */.* ]]; then
            continue
        fi
        [[ -z $head ]] || starts[$head]=$checkout
    done
}

# Set `start` to a commit of `starts` that the git folder $1 has and has gone past, and `copy` if
# it has one at all.
find_start() {
    local commit shared
    start='' copy=''
    for commit in "${!starts[@]}"; do
        git_in "$1" / cat-file -e "$commit" 2>/dev/null || continue
        copy=1
        [[ $head ]] || continue
        shared=$(git_in "$1" / merge-base "$commit" "$head") || (($? == 1))
        [[ -z $shared || $shared == "$head" ]] || start=$commit
    done
}

# Another checkout of the task's repository may have the fix in its files.
rewind_checkouts() {
    local checkout folder
    for checkout in "${checkouts[@]}"; do
        subject=$checkout folder=${folders[$checkout/]}
        if [[ $checkout/ == "$task" ]] || is_tracked "$checkout" "$checkout"; then continue; fi
        read_head "$folder"
        find_start "$folder"
        [[ $start ]] || continue
        [[ $task ]] || fail "it is ahead of ${starts[$start]}: name the task's folder with \`cwd\`"
        git_in "$folder" "$checkout" checkout --quiet --force --detach "$start"
        changed "${checkout:-/}"
        changed "$folder"
    done
}

# Print the objects that stay: those of `kept` and of the indexes.
list_past() {
    printf '%s\n' "${kept[@]}" |
        git_in "$store" / rev-list --objects --indexed-objects ${partial:+--missing=allow-any} --stdin
}

has_future() {
    local folder
    ((${#dropped[@]} + ${#leftovers[@]} == 0)) || return 0
    for folder in "${own[@]}"; do
        [[ -z $(git_in "$folder" / ls-files --resolve-undo) ]] || return 0
    done
    # The past is listed twice, so that only an object outside it is there once.
    strays=$({
        list_past | sed 's/ .*//;p' &&
            git_in "$store" / cat-file --batch-all-objects --batch-check='%(objectname)'
    } | sort | uniq -u | wc -l) || exit
    ((strays))
}

clean_store() {
    local store=$1 folder name id target refs partial='' pack
    local own=("$store") kept=() dropped=() leftovers=()
    local -A past=()
    subject=${store%/.git}
    # A repository among a project's test data is part of its past.
    if [[ $store != */.git && $store != */.git/* ]] && is_tracked "$store/HEAD" "$store"; then
        return
    fi
    if [[ $(git_in "$store" / config --bool core.bare) == true ]]; then
        head=$(git_in "$store" / rev-parse --quiet --verify 'HEAD^{commit}') || (($? == 1))
        find_start "$store"
        [[ $copy ]] || return 0 # A package manager's cache, which needs its branches.
        [[ -z $start ]] || git_in "$store" / update-ref HEAD "$start"
    fi
    for folder in "$store"/worktrees/*; do
        if [[ " ${folders[*]} " == *" $folder "* ]]; then own+=("$folder"); else leftovers+=("$folder"); fi
    done
    for folder in "${own[@]}"; do
        leftovers+=("$folder"/{lost-found,rr-cache,sequencer,rebase-apply,rebase-merge}/*)
        read_head "$folder"
        [[ $head ]] || continue
        kept+=("$head")
        refs=$(git_in "$store" / for-each-ref --merged "$head" --format='%(refname)')
        for name in $refs; do past[$name]=1; done
    done
    refs=$(git_in "$store" / for-each-ref --format='%(objectname) %(refname) %(symref)')
    while read -r id name target; do
        [[ $name ]] || continue
        if [[ ${past[$name]} ]]; then kept+=("$id"); else dropped+=("$name"); fi
    done <<<"$refs"
    leftovers+=("$store"/objects/{,pack/}{,.}tmp[_-]*)
    for pack in "$store"/objects/pack/*.pack; do
        [[ -e ${pack%.pack}.idx ]] || leftovers+=("$pack")
        [[ ! -e ${pack%.pack}.promisor ]] || partial=1
    done
    has_future || return 0

    while read -r id name target; do
        [[ -z $target || ${past[$name]} ]] || git_in "$store" / symbolic-ref --delete "$name"
    done <<<"$refs"
    while read -r id name target; do
        [[ -z $name || $target || ${past[$name]} ]] || echo "delete $name"
    done <<<"$refs" | git_in "$store" / update-ref --stdin
    rm -rf -- "${leftovers[@]}"
    for folder in "${own[@]}"; do
        rm -rf "$folder"/{logs,lost-found,rr-cache,sequencer,rebase-apply,rebase-merge,info/refs} \
            "$folder"/{*_HEAD,AUTO_MERGE,*_MSG,*_EDITMSG,BISECT_*,refs/bisect,refs/worktree}
        # An index remembers the sides of resolved conflicts.
        [[ ! -f $folder/index ]] || git_in "$folder" / update-index --clear-resolve-undo
    done
    # One new pack in place of all else. `git repack` would spare whatever it is configured to.
    mkdir -p "$store/objects/pack"
    pack=$store/objects/pack/pack-$(list_past | git_in "$store" / pack-objects -q \
        --delta-base-offset "$store/objects/pack/pack")
    for name in "$store"/objects/{??,info/*,pack/*}; do
        [[ $name == "$pack".* ]] || rm -rf -- "$name"
    done
    [[ -z $partial ]] || : >"$pack.promisor"
    [[ ! -f $store/shallow ]] || git_in "$store" / prune
    changed "$store"
}

here=$(cd -- "$1" 2>/dev/null && pwd -P) || here=/
task='' checkouts=() stores=()
declare -A folders=() starts=()
find_repositories
find_starts
rewind_checkouts
# A store that borrows objects takes them in before its lender loses them.
lenders=()
for each in "${stores[@]}"; do
    if [[ -s $each/objects/info/alternates ]]; then clean_store "$each"; else lenders+=("$each"); fi
done
for each in "${lenders[@]}"; do clean_store "$each"; done
