"""An entry point to copy and extend: `python train.py STUDY OUT [KEY=VALUE ...]`.

ray job submit --runtime-env jobs/runtime_env.yaml -- python train.py STUDY OUT

In a Ray job, `prepare`, `train`, `tune` and `compare` run on the job's cluster. To run a command
unchanged, use the entry point `python -m amsf_ray train|tune|compare|prepare ...`.
"""

import sys

import amsf_ray

study, output_directory, *overrides = sys.argv[1:]
try:
    run = amsf_ray.train(
        study, output_directory, overrides=overrides, progress=amsf_ray.RichProgress()
    )
except amsf_ray.InputError as error:
    print(error)
    sys.exit(2)
for name, cohort in run.metrics["cohorts"].items():
    print(f"{name}: AUC {cohort['patient']['auc']}")
