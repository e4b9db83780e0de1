#!/usr/bin/env bash
# Runs a command while a one-node Slurm listens on loopback. It needs root, and Debian's packages.
set -euo pipefail

# Slurm's job steps lose SLURM_CONF, so the configuration must be at the default path.
conf=/etc/slurm/slurm.conf
mark="# Written by feedbench's ./check cluster, which also removes it."
refuse() { echo "feedbench: error: $*" >&2; exit 1; }

for own in "${SLURM_CONF:-}" "$conf" /etc/slurm-llnl/slurm.conf /usr/local/etc/slurm.conf /run/slurm/conf/slurm.conf; do
    if [[ -e $own && $(head -n 1 "$own") != "$mark" ]]; then
        refuse "$own: this machine has its own Slurm configuration, which ./check cluster will not touch."
    fi
done
if command -v scontrol >/dev/null && timeout 20 scontrol ping 2>/dev/null | grep -q "is UP"; then
    refuse "a Slurm controller already answers here, and ./check cluster will not touch it."
fi
[[ $EUID == 0 ]] || refuse "./check cluster installs and starts Slurm, so it must run as root."

if [[ $(hostname) != localhost ]]; then
    if ! command -v slurmctld slurmd sbatch munged | wc -l | grep -qx 4; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends slurmctld slurmd slurm-client munge >/dev/null
    fi
    # Slurm binds to the address of the host's name. That name changes for these processes only.
    exec unshare --uts bash -c 'hostname localhost && exec bash "$@"' - "$0" "$@"
fi

state=$(mktemp -d)
chmod 755 "$state"
daemons=()
stop() {
    timeout 20 scancel --user root 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$conf" "$state"
}
trap stop EXIT

mkdir -p "$(dirname "$conf")" "$state/controller" "$state/node"
cat >"$conf" <<CONF
$mark
ClusterName=feedbench
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=1
JobAcctGatherParams=OverMemoryKill,UsePss
JobCompType=jobcomp/filetxt
JobCompLoc=$state/jobs.txt
MpiDefault=none
PriorityType=priority/multifactor
MinJobAge=3600
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=$(awk '/MemTotal/ {print int($2 / 1024 * 0.9)}' /proc/meminfo) MemSpecLimit=500
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=gpu-a100 Nodes=localhost State=UP MaxMemPerNode=2500
CONF

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" >"$state/munge.log" 2>&1 &
daemons+=($!)
sleep 1
slurmctld -D >"$state/controller.log" 2>&1 &
daemons+=($!)
slurmd -D >"$state/node.log" 2>&1 &
daemons+=($!)
for _ in {1..60}; do
    [[ $(sinfo --noheader --format %T 2>/dev/null) == idle ]] && break
    sleep 1
done
[[ $(sinfo --noheader --format %T) == idle ]] || { tail "$state"/*.log >&2; refuse "Slurm did not start."; }

FEEDBENCH_TEST_SLURM=$state "$@"
