#!/bin/bash
# The first process in the namespaces that cluster.sh makes: all the programs of one node.
# The node `localhost` also holds the control plane, and the folder of the node `second`.
set -euo pipefail
root=$1 name=$2
((BASHPID == 1)) || { echo "node.sh changes mounts and addresses: use cluster.sh" >&2 && exit 1; }
if [[ ${3:-} != joined ]]; then
    while read -r folder; do
        mkdir -p "$folder"
        for file in cpuset.cpus cpuset.mems; do
            if [[ -e $folder/tasks && -e $folder/$file ]]; then
                cat "$folder/../$file" >"$folder/$file"
            fi
        done
        echo 1 >"$folder/cgroup.procs"
    done <"$root/cgroups"
    exec unshare --cgroup bash "$0" "$root" "$name" joined
fi

# The API's own service address, so that pods reach it with no kube-proxy.
api=10.96.0.1
node=10.87.0.1 pods=10.88.0.0/16
[[ $name == localhost ]] || node=10.87.1.2 pods=10.89.0.0/16

# The usual folders of containerd, CNI and the kubelet, kept apart from the machine's.
for folder in /run /var/lib /var/log; do
    mkdir -p "$root$folder"
    mount --bind "$root$folder" "$folder"
done
mount --make-rshared /

# The kubelet insists on these values, and would set them for the whole machine.
mkdir "$root/sysctl"
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${setting%=*}
    echo "${setting#*=}" >"$root/sysctl/${key##*/}"
    [[ ! -e /proc/sys/$key ]] || mount --bind "$root/sysctl/${key##*/}" "/proc/sys/$key"
done

# Mounted again, each hierarchy shows the cluster's cgroup as its root.
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    umount --lazy /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/node
    echo 1 >/sys/fs/cgroup/node/cgroup.procs
    controllers=$(</sys/fs/cgroup/cgroup.controllers)
    echo "+${controllers// / +}" >/sys/fs/cgroup/cgroup.subtree_control
else
    umount --lazy /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        [[ -n $controllers ]] || continue
        folder=/sys/fs/cgroup/${controllers#name=}
        mkdir "$folder"
        mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
    done </proc/self/cgroup
fi

ip link set lo up

cd "$root"
mkdir cni
cat >cni/10-bridge.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "$pods"}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$root/cni"}
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $node
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
podPidsLimit: 4096
enforceNodeAllocatable: []
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: $root/volume-plugins
volumeStatsAggPeriod: 5s
featureGates: {KubeletInUserNamespace: true}
END

start() { "$@" &>"log/$1.log" & }

run_kubelet() {
    start kubelet --config kubelet.yaml --kubeconfig "$1" --hostname-override "$name" \
        --node-ip "$node"
    wait
    exit
}

start containerd --config containerd.toml
[[ $name != localhost ]] || ip link add node0 type veth peer name node1
until ip address add "$node/24" dev node0; do sleep 0.2; done # cluster.sh brings the second's.
ip link set node0 up
if [[ $name != localhost ]]; then
    ip route add default via 10.87.1.1
    run_kubelet ../admin.yaml
fi

ip address add "$api/32" dev node0
ip link set node1 up
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl genrsa -out accounts.key 2048
cat >admin.yaml <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: swe-pool}}]
clusters:
- name: test
  cluster: {server: "https://$api", certificate-authority: $root/certificates/apiserver.crt}
users: [{name: test, user: {token: $token}}]
END

start etcd --data-dir etcd --unsafe-no-fsync --log-level warn
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
    --secure-port 443 --advertise-address "$node" --service-cluster-ip-range 10.96.0.0/16 \
    --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-key-file accounts.key --service-account-signing-key-file accounts.key \
    --service-account-issuer https://kubernetes.default.svc \
    --kubelet-preferred-address-types InternalIP
until kubectl --kubeconfig admin.yaml --cache-dir cache get --raw /readyz; do sleep 0.5; done
start kube-scheduler --kubeconfig admin.yaml --leader-elect=false --secure-port 0
start kube-controller-manager --kubeconfig admin.yaml --leader-elect=false --secure-port 0 \
    --root-ca-file certificates/apiserver.crt --service-account-private-key-file accounts.key
run_kubelet admin.yaml
