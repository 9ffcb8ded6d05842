#!/usr/bin/env bash
#SBATCH --job-name=swe-pool
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --signal=B:TERM@120
#
# Usage: sbatch --nodes=N pool.sbatch [COMMAND...]
# Starts a pool on each node of the job, and a gateway on the first. It runs COMMAND with
# SWE_ENV_SERVER_URL and SWE_POOL_TOKEN set, or with none serves until the job ends.
# Set the pools by SWE_POOL_* variables, such as SWE_POOL_TASKS.
set -euo pipefail

gateway_port=${SWE_POOL_PORT:-18090}
node_port=$((gateway_port + 1))
SWE_POOL_TOKEN=${SWE_POOL_TOKEN:-$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')}
export SWE_POOL_TOKEN

# Runs on each node. The folder is the job's alone, so that removing it takes images and all.
serve_a_node() {
    local folder pool
    folder=$(mktemp -d "${SWE_POOL_SCRATCH:-/var/tmp}/swe-pool-job-$SLURM_JOB_ID.XXXXXX")
    trap 'kill -TERM "$pool"' TERM INT
    swe-pool serve --runtime rootless --host 0.0.0.0 --port "$1" --on-exit remove --grace 5 \
        --state-dir "$folder/state" --rootless-dir "$folder/containers" &
    pool=$!
    while ! wait "$pool" && kill -0 "$pool" 2>/dev/null; do :; done
    # Some files belong to the account's subordinate ids, if it has any.
    unshare --map-root-user --map-auto rm -rf "$folder" 2>/dev/null ||
        unshare --map-root-user rm -rf "$folder"
}

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
printf -v urls "http://%s:$node_port," "${nodes[@]}"
export SWE_ENV_SERVER_URL=http://${nodes[0]}:$gateway_port
access=${SLURM_SUBMIT_DIR:-.}/swe-pool-$SLURM_JOB_ID.env

finish() {
    trap '' TERM INT
    rm -f "$access"
    kill -TERM "${others[@]}" 2>/dev/null || true
    # srun would answer a SIGTERM of its own with SIGKILL, and the pools could not clean up.
    scancel --signal=TERM "$SLURM_JOB_ID" || true
    wait
}
others=()
trap finish EXIT
trap 'exit 143' TERM INT

srun --overlap --nodes="${#nodes[@]}" --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" \
    --label bash -c "$(declare -f serve_a_node); serve_a_node $node_port" &
pools=$!
swe-pool serve --host 0.0.0.0 --port "$gateway_port" --exec-server-urls "${urls%,}" &
others+=($!)

until swe-pool status >/dev/null 2>&1; do
    if ! kill -0 "$pools" || ! kill -0 "${others[0]}" || ((SECONDS > 900)); then
        echo "A pool or the gateway has not started. This log says why." >&2
        exit 1
    fi
    sleep 1
done
(umask 077 && declare -p SWE_ENV_SERVER_URL SWE_POOL_TOKEN >"$access")
echo "The pool is at $SWE_ENV_SERVER_URL. To use it from elsewhere: source $access"

if (($#)); then
    "$@" &
    others+=($!)
    wait $!
else
    wait -n
fi
