"""The study file, manifests, cohorts and leakage. No torch, no Ray."""
