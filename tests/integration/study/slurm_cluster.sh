#!/usr/bin/env bash
# Two Slurm nodes with two fake GPUs each. Run under `unshare --net --mount --uts`, so that they reach
# only each other and the machine's /etc stays as it is. Each line of its input stops or starts the
# controller, and it ends when its input closes.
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
MessageTimeout=3
JobSubmitPlugins=lua
GresTypes=gpu
NodeName=first,second CPUs=8 RealMemory=64000 Gres=gpu:nvidia_a100-sxm4-80gb:2
PartitionName=main Nodes=ALL Default=YES State=UP
END
echo "Name=gpu Type=nvidia_a100-sxm4-80gb File=/dev/null,/dev/zero" >"$folder/gres.conf"
# A submit limit of one job. Without a database of accounts, a site sets one in this way.
cat >"$folder/job_submit.lua" <<END
function slurm_job_submit()
    for _, job in pairs(slurm.jobs) do
        if job.job_state < 3 then -- pending, running or suspended
            slurm.log_user("one job at a time, please")
            return slurm.ERROR
        end
    end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
END
# As at many sites, only this variable leads to the settings.
export SLURM_CONF=$folder/slurm.conf
mount --types tmpfs none /etc/slurm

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
nodes="$! $first"
trap 'kill $nodes $controller; wait $nodes $controller; kill $munge; wait $munge' EXIT
touch "$folder/started"

while read -r; do
    if [[ $controller ]]; then
        kill $controller
        wait $controller || true
        controller=
    else
        slurmctld -D </dev/null &
        controller=$!
    fi
done
scancel --partition main || true
for _ in {1..100}; do
    [[ $(squeue --noheader) ]] || break
    sleep 0.2
done
