# One Collector beside its stores, as in docker-compose.yaml. For a cluster, see agent.yaml and gateway.yaml.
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
    limit_mib: ${env:MEMORY_LIMIT_MIB:-1024}
  filter/store:
    log_conditions:
      - {context: resource, conditions: ['"${env:LOGS_ENDPOINT:-}" == ""']}

exporters:
  otlp_grpc/traces:
    endpoint: ${env:TRACES_ENDPOINT}
    tls:
      insecure: true
    sending_queue:
      sizer: items
      queue_size: 200000
      batch: {flush_timeout: 1s, min_size: 1024, max_size: 2048}
  otlp_http/metrics:
    endpoint: ${env:METRICS_ENDPOINT}
    # Not batched: Prometheus refuses a whole request for one bad sample, so one node's clock could cost every job's data.
    sending_queue:
      queue_size: 10000
  # VictoriaLogs, or any other store that takes OTLP. With no LOGS_ENDPOINT, the filter lets nothing reach this.
  otlp_http/logs:
    endpoint: ${env:LOGS_ENDPOINT:-http://unset.invalid}
    headers: {VL-Stream-Fields: "service.name,torch.run.id"}
    sending_queue:
      sizer: items
      queue_size: 200000
      batch: {flush_timeout: 1s, min_size: 256, max_size: 1024}
  debug/events:
    verbosity: normal

extensions:
  health_check:
    endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:HEALTH_PORT:-13133}

service:
  extensions: [health_check]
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
