# A cluster's way in. It takes OTLP over TLS with a token, queues on disk, and forwards to the stores.
# It keeps nothing between requests but the queue, so any number of gateways can stand behind one address.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:OTLP_GRPC_PORT:-4317}
        tls: &tls
          cert_file: ${env:TLS_CERT_FILE}
          key_file: ${env:TLS_KEY_FILE}
          reload_interval: 1h
        auth:
          authenticator: bearertokenauth
      http:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:OTLP_HTTP_PORT:-4318}
        tls: *tls
        auth:
          authenticator: bearertokenauth

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: ${env:MEMORY_LIMIT_MIB:-2048}
  filter/store:
    log_conditions:
      - {context: resource, conditions: ['"${env:LOGS_ENDPOINT:-}" == ""']}

exporters:
  otlp_grpc/traces:
    endpoint: ${env:TRACES_ENDPOINT}
    tls:
      insecure: ${env:TRACES_INSECURE:-false}
    retry_on_failure: &for_ever
      max_elapsed_time: 0s # The queue's size is the bound.
      initial_interval: 1s
      max_interval: 5s # A Prometheus that is back must catch up before its rules miss the runs.
    sending_queue:
      <<: &on_disk
        storage: file_storage
        sizer: bytes
        queue_size: ${env:QUEUE_BYTES:-4294967296} # for each signal
      batch: {flush_timeout: 1s, sizer: items, min_size: 1024, max_size: 2048}
  # Not batched: Prometheus refuses a whole request for one bad sample, so one node's clock could cost every job's data.
  otlp_http/metrics:
    endpoint: ${env:METRICS_ENDPOINT}
    retry_on_failure: *for_ever
    sending_queue: *on_disk
  # VictoriaLogs, or any other store that takes OTLP. With no LOGS_ENDPOINT, the filter lets nothing reach this.
  otlp_http/logs:
    endpoint: ${env:LOGS_ENDPOINT:-http://unset.invalid}
    headers: {VL-Stream-Fields: "service.name,torch.run.id"}
    retry_on_failure: *for_ever
    sending_queue:
      <<: *on_disk
      batch: {flush_timeout: 1s, sizer: items, min_size: 256, max_size: 1024}
  debug/events:
    verbosity: normal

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
    traces: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_grpc/traces]}
    metrics: {receivers: [otlp], processors: [memory_limiter], exporters: [otlp_http/metrics]}
    logs: {receivers: [otlp], processors: [memory_limiter], exporters: [debug/events]}
    logs/store: {receivers: [otlp], processors: [memory_limiter, filter/store], exporters: [otlp_http/logs]}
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
