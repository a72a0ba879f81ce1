# For `serve run serve/config.yaml` and `serve deploy serve/config.yaml`.
# Start Ray as docs/serving.md shows: by default it contacts external hosts.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # any other host needs AMSF_TOKEN in the environment of Ray's nodes
  port: 8000
logging_config: {log_level: WARNING, enable_access_log: false}
controller_options:
  runtime_env:
    env_vars:
      # Without this, the proxy buffers bodies of any size, and shares its port with other servers.
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: amsf_ray.distributed.serving_proxy.middleware
applications:
  - name: amsf
    import_path: amsf_ray.distributed.serving:build
    args:
      # An absolute path, s3:// URI or MLflow URI that every node can read.
      # For a rolling update to a new model, change it and deploy again.
      model: /models/first/model
      max_replicas: 2
      gpu: false
