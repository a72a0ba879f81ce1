# Before `kubectl apply -f jobs/rayjob.yaml`:
#   build jobs/Dockerfile, and set the image name below
#   put a prepared study on a ReadWriteMany volume claimed as `amsf-data`
#   kubectl create secret generic amsf-ray --from-literal=token="$(openssl rand -hex 32)"
# For S3 in place of the volume, put the AWS_* variables in a secret named `amsf-s3`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: amsf-job-bootstrap
data:
  # Without this file in HOME, Ray's head queries the cloud metadata endpoints.
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: amsf-train
spec:
  entrypoint: python -m amsf_ray train /data/prepared/study.yaml --out /data/runs/first
  # The GPUs to train on. The autoscaler starts them, so this is at most maxReplicas.
  runtimeEnvYAML: |
    env_vars:
      AMSF_GPUS: "4"
  backoffLimit: 2 # if the head is lost, the same command resumes on a new cluster
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 600 # keeps the GPUs between the stages of a run
      env: &environment
        - {name: RAY_AUTH_MODE, value: token}
        - name: RAY_AUTH_TOKEN
          valueFrom: {secretKeyRef: {name: amsf-ray, key: token}}
        - {name: HOME, value: /home/ray}
        - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
        - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
        - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
        - {name: HF_HUB_DISABLE_TELEMETRY, value: "1"}
    headGroupSpec:
      # The head runs the command itself. Keep it off nodes that can be preempted.
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          securityContext: &security {runAsNonRoot: true, fsGroup: 1000}
          containers:
            - name: ray
              image: &image registry.example.org/amsf-ray:0.1.0
              env: *environment
              envFrom: &storage
                - secretRef: {name: amsf-s3, optional: true}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
                - name: bootstrap
                  mountPath: /home/ray/ray_bootstrap_config.yaml
                  subPath: ray_bootstrap_config.yaml
          volumes: &volumes
            - {name: data, persistentVolumeClaim: {claimName: amsf-data}}
            - {name: bootstrap, configMap: {name: amsf-job-bootstrap}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *security
            containers:
              - name: ray
                image: *image
                env: *environment
                envFrom: *storage
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: *image
          env: *environment
          resources:
            limits: {cpu: "1", memory: 1Gi}
