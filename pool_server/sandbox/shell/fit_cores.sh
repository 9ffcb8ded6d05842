# shellcheck shell=bash
# Make this shell and its children see only $1 cores. $2, any number, chooses which.
# Programs start a thread for each core that they see, and under a quota those threads crawl.
fit_cores() {
    local key list span core name allowed=() chosen='' machine=(/sys/devices/system/cpu/cpu[0-9]*)
    while read -r key list && [[ $key != Cpus_allowed_list: ]]; do :; done </proc/self/status
    for span in ${list//,/ }; do
        for ((core = ${span%-*}; core <= ${span#*-}; core++)); do allowed+=("$core"); done
    done
    ((${#machine[@]} > $1 && ${#allowed[@]} >= $1 || ${#allowed[@]} > $1)) || return 0
    if ((${#allowed[@]} > $1)); then # The runtime has not pinned the container.
        for ((core = 0; core < $1; core++)); do
            chosen+=,${allowed[($2 + core) % ${#allowed[@]}]}
        done
        PATH=/usr/bin:/bin:$PATH taskset -pc "${chosen#,}" $$
    fi
    # For programs that count the machine's cores. OpenBLAS, MKL and numexpr obey the first.
    for name in OMP_NUM_THREADS GOMAXPROCS PYTHON_CPU_COUNT PYTEST_XDIST_AUTO_NUM_WORKERS; do
        export "$name=${!name:-$1}"
    done
} >/dev/null 2>&1
