#!/usr/bin/env bash
# Usage: slurm-cluster.sh FOLDER PREFIX...
# Run in new network, mount, UTS and PID namespaces. Starts a Slurm cluster of the nodes n1 and n2,
# whose daemons run under PREFIX as `nobody`, and then runs the script on stdin in FOLDER on n1.
set -euo pipefail
cd "$1"
shift
export SLURM_CONF=$PWD/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=n1
SlurmUser=nobody
SlurmdUser=nobody
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/linear
SlurmdParameters=config_overrides
StateSaveLocation=$PWD/slurm
SlurmdSpoolDir=$PWD/slurm/%n
SlurmctldPidFile=$PWD/slurm/controller.pid
SlurmdPidFile=$PWD/slurm/%n.pid
SlurmctldLogFile=$PWD/slurm/controller.log
SlurmdLogFile=$PWD/slurm/%n.log
MessageTimeout=60
NodeName=n[1-2] CPUs=$(nproc)
PartitionName=all Nodes=ALL Default=YES
END
install -d -o nobody slurm slurm/n{1,2}
printf '127.0.0.1 localhost\n10.77.0.1 n1\n10.77.0.2 n2\n' >hosts
mount --bind hosts /etc/hosts
mount -t tmpfs tmpfs /run
hostname n1
ip netns add n2
ip link add one type veth peer name two netns n2
ip address add 10.77.0.1/24 dev one
ip -n n2 address add 10.77.0.2/24 dev two
for link in lo one; do ip link set "$link" up; done
for link in lo two; do ip -n n2 link set "$link" up; done

"$@" slurmctld -D </dev/null &>/dev/null &
"$@" slurmd -D </dev/null &>/dev/null &
nsenter --net=/run/netns/n2 unshare --uts sh -c 'hostname n2 && exec "$@"' - "$@" slurmd -D \
    </dev/null &>/dev/null &
"$@" bash -e
