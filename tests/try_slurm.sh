#!/usr/bin/env bash
# Runs a small sweep on a throw-away one-node Slurm on loopback, and requeues one job in mid-run.
# Needs root, Debian's slurm-wlm and munge, and multiceleba installed with its slurm extra.
set -euo pipefail
work=$(mktemp -d)
cd "$work"
trap 'scancel --me 2>/dev/null; kill $(jobs -p) 2>/dev/null; wait; rm -rf "$work"' EXIT

node=$(hostname -s)
export SLURM_CONF=$work/slurm.conf MULTICELEBA_HOME=$work/home
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=root
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
NodeName=$node NodeAddr=127.0.0.1 CPUs=1 RealMemory=4096
PartitionName=main Nodes=$node Default=YES
CONF
mungekey --keyfile munge.key
munged --foreground --force --key-file munge.key --socket "$work/munge.socket" \
  --pid-file munge.pid --seed-file munge.seed 2>munge.log &
until [[ -S munge.socket ]]; do sleep 0.2; done
slurmctld -D >slurmctld.log 2>&1 &
slurmd -D >slurmd.log 2>&1 &

python -c "
from pathlib import Path
from multiceleba.datasets.celeba.synthetic import make_copy
make_copy(Path('copy'), (1000, 300, 300), guiding=0.8)"
multiceleba build --source copy --name toy --guiding 0.8 >/dev/null
timeout 60 bash -c 'until sinfo --noheader 2>/dev/null | grep -q idle; do sleep 1; done'

# In its first run, after a checkpoint, this method gives itself Slurm's warning of a time limit.
cat >interrupted.py <<'PYTHON'
import os, signal
from pathlib import Path
from reference_training import Method
from reference_training.engine import loop

loop.CHECKPOINT_SECONDS = 0

class Interrupted(Method):
    def step(self, batch):
        if batch.step == 30 and not Path("warned").exists():
            Path("warned").touch()
            os.kill(os.getpid(), signal.SIGUSR2)
        return super().step(batch)
PYTHON
timeout 400 multiceleba sweep --benchmark toy --methods interrupted.py --preset quick --entries entries \
  --set model=mlp resolution=16 steps=60 --slurm --gpus 0 --cpus 1 --memory-gb 2 --minutes 5
grep -h "Requeued job" runs/sweep/slurm-logs/*.out
grep -h "Resuming stage 1 at step 20" runs/sweep/slurm-logs/*.err
multiceleba leaderboard check --benchmark toy --entries entries
