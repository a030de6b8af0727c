#!/usr/bin/env bash
# Two Slurm nodes with two fake GPUs each. Run under `unshare --net --mount --uts`, so that they reach
# only each other and the machine's /etc stays as it is. It stops when its input closes.
set -eu
folder=$1
printf '127.0.0.1 localhost\n10.0.0.1 first\n10.0.0.2 second\n' >"$folder/hosts"
mount --bind "$folder/hosts" /etc/hosts

# The second node has a network and a name of its own, so loopback does not join the two.
touch "$folder/net"
unshare --net="$folder/net" ip link set lo up
ip link add name wire0 type veth peer name wire1 netns "$folder/net"
nsenter --net="$folder/net" sh -c 'ip addr add 10.0.0.2/24 dev wire1 && ip link set wire1 up'
ip addr add 10.0.0.1/24 dev wire0
ip link set wire0 up
ip link set lo up
hostname first

mkdir "$folder"/{state,spool-first,spool-second}
cat >"$folder/slurm.conf" <<END
ClusterName=test
SlurmctldHost=first
SlurmUser=root
AuthInfo=socket=$folder/munge.sock
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmctldPidFile=$folder/controller.pid
SlurmdPidFile=$folder/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MinJobAge=3600
GresTypes=gpu
NodeName=first,second CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES State=UP
END
echo "Name=gpu File=/dev/null,/dev/zero" >"$folder/gres.conf"
# SLURM_CONF would not do: the plugin drops it before it calls srun.
mount --bind "$folder" /etc/slurm

mungekey --create --keyfile "$folder/key"
munged --foreground --force --key-file "$folder/key" --socket "$folder/munge.sock" \
    --pid-file "$folder/munge.pid" --seed-file "$folder/seed" &
munge=$!
until [[ -S $folder/munge.sock ]]; do kill -0 $munge && sleep 0.1 || exit 1; done
slurmctld -D &
controller=$!
slurmd -D &
first=$!
nsenter --net="$folder/net" unshare --uts sh -c 'hostname second && exec slurmd -D' &
daemons="$! $first $controller"
trap 'kill $daemons; wait $daemons; kill $munge; wait $munge' EXIT
touch "$folder/started"

read -r || true
scancel --partition main
for _ in {1..100}; do
    [[ $(squeue --noheader) ]] || break
    sleep 0.2
done
