#!/bin/bash
# dial.sh HOST/PORT...: print each that takes a connection. `api` stands for the API's Service.

pause() { read -rt "$1"; } # Nothing arrives on stdin.

# A dial that still waits for a core has shown nothing.
let_them_run() {
    local dial stat
    for dial in $(jobs -pr); do
        while read -r stat <"/proc/$dial/stat" && [[ $stat == *") "[RD]" "* ]]; do pause 0.01; done
    done
}

exec 3>&2 2>/dev/null
for target; do
    [[ $target != api ]] || target=$KUBERNETES_SERVICE_HOST/$KUBERNETES_SERVICE_PORT
    (: <>"/dev/tcp/$target" && echo "${target%/*}:${target##*/}") &
done
let_them_run
for _ in {1..6}; do
    [[ -z $(jobs -pr) ]] || pause 0.05
done
let_them_run
for dial in $(jobs -pr); do kill -KILL "$dial"; done
wait
