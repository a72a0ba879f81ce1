# For `ray job submit --runtime-env jobs/runtime_env.yaml`, from the directory that contains jobs/.
# It installs nothing: amsf must be on every node.

# Ray uploads all of this directory, so keep data out of it, and never write `.` here.
working_dir: jobs
env_vars:
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: ""
  MLFLOW_DISABLE_TELEMETRY: "true"
  HF_HUB_DISABLE_TELEMETRY: "1"
  # AMSF_GPUS: "4"                          # on a shared or autoscaling cluster
  # AWS_ENDPOINT_URL: https://s3.example.org
