# shellcheck shell=bash
# Unpack the probe from stdin as the package $1, make every Python 3 load it, and print its folder.
# $2 is the tree, which may hold a virtual environment.
name=$1 tree=$2
for parent in /var/cache /var/tmp /tmp /dev/shm; do
    mkdir "$parent/$name" 2>/dev/null && folder=$parent/$name && break
done
[[ $folder ]] && tar -xmf - --no-same-owner -C "$folder" && : >"$folder/records" &&
    chmod -R a+rX "$folder" && chmod a+w "$folder/records" || exit

hook="import sys; sys.path.append('$folder'); import $name; sys.path.remove('$folder')"
shopt -s nullglob dotglob
prefixes=(/usr /usr/local {/,/opt/,/usr/local/,/root/,/home/*/,"$tree"/}*/{.,envs/*,versions/*,.venv,venv})
prefixes+=("$tree"/.tox/* {/root,/home/*}/{.virtualenvs,.cache/pypoetry/virtualenvs}/*)
IFS=: read -ra programs <<<"$PATH"
for prefix in "${prefixes[@]}" "${programs[@]%/*}"; do
    for site in "$prefix"/lib{,64}/python3*/{site,dist}-packages; do
        [[ -d $site ]] || continue
        if [[ ! -w $site ]]; then
            version=${site%/*}
            site=~/.local/lib/${version##*/}/site-packages
            mkdir -p "$site"
        fi
        echo "$hook" >"$site/$name.pth"
    done
done 2>/dev/null
printf %s "$folder"
