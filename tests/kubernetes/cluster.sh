#!/bin/bash
# A real Kubernetes cluster for tests and benchmarks. It needs root. Each node lives in network,
# mount, process and cgroup namespaces of its own, so the machine's settings stay as they are.
#
#   cluster.sh install         fetch the programs (Debian's and conda-forge's), if any is missing
#   cluster.sh up              install, start, and apply deploy/kubernetes
#   cluster.sh load IMAGE...   copy images from the machine's Docker engine
#   cluster.sh exec COMMAND    run a command that can reach the cluster
#   cluster.sh join            add a second node, named `second`
#   cluster.sh second ACTION   load, exec or down, for that node alone
#   cluster.sh down            stop, and remove everything but the programs
#   cluster.sh run COMMAND     up, exec, down
set -euo pipefail

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
tools=${SWE_POOL_CLUSTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/swe-pool/kubernetes-1.34}
root=${SWE_POOL_CLUSTER:-/tmp/swe-pool-cluster}
export PATH=$tools/bin:$PATH

# shellcheck source=scripts/lib.sh
. "$here/../../scripts/lib.sh"

install() {
    local missing=()
    command -v containerd >/dev/null || missing+=(containerd)
    command -v ip >/dev/null || missing+=(iproute2)
    command -v ipset >/dev/null || missing+=(ipset)
    command -v iptables >/dev/null || missing+=(iptables)
    command -v openssl >/dev/null || missing+=(openssl)
    [[ -x /usr/lib/cni/bridge ]] || missing+=(containernetworking-plugins)
    dpkg -s busybox-static &>/dev/null || missing+=(busybox-static)
    if ((${#missing[@]})); then
        install_packages "${missing[@]}"
    fi
    [[ -x $tools/bin/kubelet ]] && return
    command -v micromamba >/dev/null || fail "install micromamba, which fetches Kubernetes"
    micromamba create --yes --quiet --prefix "$tools" --channel conda-forge \
        kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
}

# The process that holds the namespaces. Its id alone could be somebody else's by now.
holder() {
    local pid
    pid=$(cat "$root/pid" 2>/dev/null) && grep -qaF "$root" "/proc/$pid/cmdline" 2>/dev/null &&
        echo "$pid"
}

inside() {
    local pid
    pid=$(holder) || fail "the cluster is not running; its logs are in $root/log"
    SWE_POOL_CLUSTER=$root KUBECONFIG=$root/admin.yaml KUBECACHEDIR=$root/cache \
        no_proxy='*' NO_PROXY='*' nsenter --net --target "$pid" "$@"
}

await() {
    local deadline=$((SECONDS + 180))
    until (inside "$@") &>"$root/log/await.log"; do
        if ((SECONDS > deadline)) || ! holder >/dev/null; then
            tail -n 8 "$root"/log/*.log >&2
            fail "gave up waiting for: $*"
        fi
        sleep 0.5
    done
}

# In each hierarchy, the cgroup that holds the cluster. It is below ours, so that our limits hold
# for it, except in cgroup v2, where a cgroup with processes cannot hand controllers down.
cgroups() {
    local controllers path cgroup
    cgroup=swe-pool-cluster-$(cksum <<<"$root" | cut -d' ' -f1)
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        echo "/sys/fs/cgroup/$cgroup"
        return
    fi
    while IFS=: read -r _ controllers path; do
        [[ -z $controllers ]] || echo "/sys/fs/cgroup/${controllers#name=}$path/$cgroup"
    done </proc/self/cgroup
}

run_node() {
    exec env -i PATH="$PATH" setsid unshare --net --mount --uts --ipc --pid --mount-proc \
        --kill-child bash "$here/node.sh" "$root" "$1"
}

start_node() {
    mkdir -m 700 "$root"
    mkdir "$root/log"
    cgroups >"$root/cgroups"
    run_node "$1" </dev/null &>"$root/log/node.log" &
    echo $! >"$root/pid"
    disown # Or bash would report its end as a failure.
    until holder >/dev/null || ! kill -0 $! 2>/dev/null; do sleep 0.1; done
    await test -S "$root/run/containerd/containerd.sock"
    load_sandbox_image
}

second() {
    local root=$root/second
    act "$@"
}

ctr_() { ctr --address "$root/run/containerd/containerd.sock" --namespace k8s.io "$@"; }

load() {
    local image version
    for image; do
        version="$image $(docker image inspect --format '{{.Id}}' "$image")"
        grep -qsxF "$version" "$root/loaded" && continue
        docker save "$image" | ctr_ images import - >/dev/null
        echo "$version" >>"$root/loaded"
    done
}

# Every pod holds its namespaces with a sandbox image, and no registry is at hand for the usual one.
load_sandbox_image() {
    local folder=$root/sandbox
    mkdir "$folder"
    tar -C /bin -cf "$folder/layer.tar" busybox
    cat >"$folder/config.json" <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Entrypoint": ["/busybox", "sleep", "2147483647"]},
 "rootfs": {"type": "layers",
            "diff_ids": ["sha256:$(sha256sum <"$folder/layer.tar" | cut -d' ' -f1)"]}}
END
    echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:1"], "Layers": ["layer.tar"]}]' \
        >"$folder/manifest.json"
    tar -C "$folder" -c config.json layer.tar manifest.json | ctr_ images import - >/dev/null
}

# Writes pool.yaml, the credentials of the shipped service account, which tests give to the server.
apply_base() {
    local token
    inside kubectl kustomize "$here" | inside kubectl apply --filename - >/dev/null
    await kubectl --namespace swe-pool get serviceaccount default
    token=$(inside kubectl --namespace swe-pool create token swe-pool --duration 24h)
    sed -e "s/token: .*}}/token: $token}}/" "$root/admin.yaml" >"$root/pool.yaml"
}

up() {
    holder >/dev/null && fail "a cluster is running in $root already"
    install
    down
    start_node localhost
    await kubectl wait --for condition=Ready node/localhost --timeout 5s
    apply_base
}

join() {
    second down
    second start_node second
    await ip link add link0 type veth peer name node0 netns "$(second holder)"
    inside ip address add 10.87.1.1/24 dev link0
    inside ip link set link0 up
    inside ip route add 10.89.0.0/16 via 10.87.1.2
    await kubectl wait --for condition=Ready node/second --timeout 5s
}

down() {
    local pid folder
    [[ -e $root/cgroups ]] || return 0
    second down
    # The end of a process namespace's first process is the end of all, and of their mounts.
    if pid=$(holder); then kill -KILL "$pid"; fi
    while read -r folder; do
        for _ in {1..100}; do
            [[ -d $folder ]] || break
            find "$folder" -depth -type d -delete 2>/dev/null || sleep 0.2
        done
    done <"$root/cgroups"
    rm -rf --one-file-system "$root"
}

run() {
    holder >/dev/null && fail "a cluster is running in $root already: \`$0 down\` stops it"
    trap down EXIT
    up
    inside "$@"
}

act() {
    case ${1:-} in
    install | up | load | join | second | down | run | start_node | holder) "$@" ;;
    exec) inside "${@:2}" ;;
    *) fail "say install, up, load, exec, join, second, down or run" ;;
    esac
}

((EUID == 0)) || fail "the test cluster needs root"
act "$@"
