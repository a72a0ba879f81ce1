"""The baselines that `amsf compare` fits, other than the networks in `amsf_ray.models`."""
