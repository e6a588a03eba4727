#!/bin/bash
# One ps and two workers, a node each, for as long as your program runs:
#
#     sbatch cluster.sbatch python train.py
#
# The program finds its session's target in FLOWD_TARGET, and the cluster in TF_CONFIG.
# This has not been run on a real Slurm, only on one host with stand-ins for srun and scontrol.
#
#SBATCH --job-name=flowd
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
# A task admits every user of the cluster's other hosts, so share them with nobody.
#SBATCH --exclusive
set -euo pipefail
(($# > 0)) || { echo "Usage: sbatch cluster.sbatch PROGRAM [ARGUMENT...]" >&2; exit 2; }

port=${FLOWD_PORT:-2222}
# Checkpoints go here, so it must be on a file system that all three nodes share.
data_dir=${FLOWD_DATA_DIR:-$SLURM_SUBMIT_DIR/data}
mkdir -p "$data_dir"

mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
instances=(ps-0 worker-0 worker-1)
TF_CONFIG=$(printf '{"cluster": {"ps": ["%s"], "worker": ["%s", "%s"]}}' \
    "${hosts[0]}:$port" "${hosts[1]}:$port" "${hosts[2]}:$port")
export TF_CONFIG FLOWD_TARGET=grpc://${hosts[1]}:$port

# Each task listens on the address of its node's name. The program runs on the first node, which the tasks admit as a
# host of their cluster. To admit a host outside the job, and all its users, name it in FLOWD_ALLOW.
# Slurm ends these steps when the script ends.
for i in 0 1 2; do
    srun --nodes=1 --ntasks=1 --nodelist="${hosts[i]}" \
        flowd --instance="${instances[i]}" --data-dir="$data_dir" \
        --state-dir="${TMPDIR:-/tmp}/flowd-$SLURM_JOB_ID-${instances[i]}" ${FLOWD_ALLOW:+"--allow=$FLOWD_ALLOW"} &
done

# A TensorFlow client would wait for ever for a task that failed to start.
for host in "${hosts[@]}"; do
    until problem=$(flowctl --host "$host:$port" session list 2>&1); do
        ((SECONDS < 120)) || { echo "$problem" >&2; exit 1; }
        sleep 0.2
    done
done

"$@"
