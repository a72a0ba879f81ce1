#!/usr/bin/env bash
# sbatch [--nodes 2] jobs/slurm.sh train /shared/prepared/study.yaml --out /shared/runs/first
#
# Submit it from a directory that the nodes share, with amsf's environment active.
#SBATCH --job-name=amsf
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=48G
#SBATCH --time=08:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export MLFLOW_DISABLE_TELEMETRY=true HF_HUB_DISABLE_TELEMETRY=1

if ((SLURM_JOB_NUM_NODES == 1)); then
  exec amsf "$@" # its private Ray uses only the allocation
fi

# Only Ray's processes have this HOME. Without the bootstrap file in it, the head queries the cloud
# metadata endpoints. The token prevents access by the nodes' other users.
ray_home=$(mktemp -d "$PWD/.amsf-ray-XXXXXX")
step_pids=()
trap 'kill "${step_pids[@]}" 2>/dev/null || true; rm -rf "$ray_home"' EXIT
echo '{}' >"$ray_home/ray_bootstrap_config.yaml"
python -c 'import secrets; print(secrets.token_hex(32))' >"$ray_home/token"
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=$ray_home/token RAY_TMPDIR=/tmp/amsf-$SLURM_JOB_ID

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
head_address=${nodes[0]}:$port
memory_bytes=$((SLURM_MEM_PER_NODE * 1024 * 1024))
# 30% of the memory, up to 8 GB, as in amsf_ray/distributed/slurm.py.
object_store_bytes=$((memory_bytes * 3 / 10 < 8000000000 ? memory_bytes * 3 / 10 : 8000000000))

start_node() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    env HOME="$ray_home" ray start --block --min-worker-port=0 --max-worker-port=0 \
    --dashboard-agent-listen-port=0 --num-cpus="$SLURM_CPUS_PER_TASK" \
    --num-gpus="${SLURM_GPUS_ON_NODE:-0}" --memory=$((memory_bytes - object_store_bytes)) \
    --object-store-memory="$object_store_bytes" "${@:2}" &
  step_pids+=($!)
}

start_node "${nodes[0]}" --head --port="$port" --include-dashboard=false --disable-usage-stats
for node in "${nodes[@]:1}"; do
  start_node "$node" --address="$head_address"
done

# The command counts the GPUs when it starts, so every node must have joined by then.
timeout 600 python - "$head_address" "${#nodes[@]}" <<'PYTHON'
import sys, time, ray
while not ray.is_initialized() or len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(5)
    try:
        ray.init(sys.argv[1], ignore_reinit_error=True, logging_level="ERROR")
    except ConnectionError:
        pass
PYTHON

amsf "$@" --address "$head_address"
