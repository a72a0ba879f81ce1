# One image for the head and the workers. From the directory that contains jobs/:
#   docker build -f jobs/Dockerfile -t registry.example.org/amsf-ray:0.1.0 .
# Torch's wheels include CUDA, so a GPU node needs only NVIDIA's driver.
FROM python:3.11-slim-bookworm

# KubeRay probes a pod's health with wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /source/
COPY amsf_ray /source/amsf_ray
COPY tune_spaces /source/tune_spaces
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --create-home --uid 1000 ray

USER 1000
WORKDIR /home/ray
ENV HOME=/home/ray \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    MLFLOW_DISABLE_TELEMETRY=true \
    HF_HUB_DISABLE_TELEMETRY=1

# Without this file in HOME, Ray's head queries the cloud metadata endpoints.
RUN echo '{}' > ray_bootstrap_config.yaml

# This stores ResNet-50's ImageNet weights in the image's cache, so that a job needs no network.
RUN amsf weights --out /tmp/weights.safetensors && rm /tmp/weights.safetensors
ENV HF_HUB_OFFLINE=1
