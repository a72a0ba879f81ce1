# Before `kubectl apply -f serve/rayservice.yaml`:
#   build an image with amsf-ray installed, and set its name below
#   put the model on a volume claimed as `amsf-models`
#   kubectl create secret generic amsf --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: amsf-serve-bootstrap
data:
  # Without this file in HOME, Ray's head queries the cloud metadata endpoints.
  ray_bootstrap_config.yaml: "{}"
---
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: amsf
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {log_level: WARNING, enable_access_log: false}
    applications:
      - name: amsf
        import_path: amsf_ray.distributed.serving:build
        args: {model: /models/first/model, max_replicas: 4}
        deployments:
          - name: Reader
            ray_actor_options: {num_cpus: 1}
          - name: Inference
            # For GPUs, add `num_gpus: 1` here and `nvidia.com/gpu: 1` to the workers' limits.
            ray_actor_options: {num_cpus: 3}
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        metadata: {labels: {app: amsf-serve}}
        spec:
          containers:
            - name: ray
              image: &image registry.example.org/amsf-ray:0.1.0
              env: &environment
                - name: AMSF_TOKEN
                  valueFrom: {secretKeyRef: {name: amsf, key: token}}
                - name: RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH
                  value: amsf_ray.distributed.serving_proxy.middleware
                - {name: HOME, value: /home/ray}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
                - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
                - {name: HF_HUB_DISABLE_TELEMETRY, value: "1"}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                - {name: serve, containerPort: 8000}
              resources:
                limits: {cpu: "2", memory: 12Gi}
              volumeMounts: &mounts
                - {name: models, mountPath: /models, readOnly: true}
                - name: bootstrap
                  mountPath: /home/ray/ray_bootstrap_config.yaml
                  subPath: ray_bootstrap_config.yaml
          volumes: &volumes
            - {name: models, persistentVolumeClaim: {claimName: amsf-models, readOnly: true}}
            - {name: bootstrap, configMap: {name: amsf-serve-bootstrap}}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 1
        minReplicas: 1
        maxReplicas: 5  # one more than max_replicas, for the extra replica of a rolling update
        rayStartParams: {}
        template:
          metadata: {labels: {app: amsf-serve}}
          spec:
            terminationGracePeriodSeconds: 330
            containers:
              - name: ray
                image: *image
                env: *environment
                resources:
                  limits: {cpu: "4", memory: 16Gi}
                volumeMounts: *mounts
            volumes: *volumes
---
# Ray's other ports allow code execution, so only the service's port is open to the cluster.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: amsf-serve
spec:
  podSelector:
    matchLabels: {app: amsf-serve}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8000}]
    - from:
        - podSelector:
            matchLabels: {app: amsf-serve}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
