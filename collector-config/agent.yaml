# One on each node. Jobs send to it with no credentials; it queues on disk and forwards to a gateway over TLS.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:OTLP_GRPC_PORT:-4317}
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:OTLP_HTTP_PORT:-4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-256}

exporters:
  otlp_http/gateway:
    endpoint: ${env:GATEWAY_ENDPOINT}
    auth:
      authenticator: bearertokenauth
    tls:
      ca_file: ${env:TLS_CA_FILE:-} # Unset: the system's authorities.
    retry_on_failure:
      max_elapsed_time: 0s # For ever; the queue's size is the bound.
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:QUEUE_BYTES:-268435456} # for each signal
      num_consumers: 2

extensions:
  bearertokenauth:
    filename: ${env:TOKEN_FILE}
    # Otherwise the token is read in the background, and what is sent meanwhile gets a 401 and is dropped.
    wait_for_token_file: true
    retry_on_failure: {enabled: true, interval: 1s, max_retries: 5}
  file_storage:
    directory: ${env:QUEUE_DIR}
    create_directory: true
    compaction:
      on_rebound: true
      directory: ${env:QUEUE_DIR}
  health_check:
    endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HEALTH_PORT:-13133}

service:
  extensions: [bearertokenauth, file_storage, health_check]
  pipelines:
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http/gateway]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http/gateway]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http/gateway]}
  telemetry:
    metrics:
      readers:
        - pull:
            exporter:
              prometheus:
                host: ${env:LISTEN_HOST:-127.0.0.1}
                port: ${env:TELEMETRY_PORT:-8888}
                without_type_suffix: true
                without_units: true
