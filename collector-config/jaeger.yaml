# Jaeger v2 in one process, with traces on local disk.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:OTLP_GRPC_PORT:-4317}

exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: ${env:DATA_DIR}/keys
            values: ${env:DATA_DIR}/values
          ttl:
            spans: 168h
  jaeger_query:
    storage:
      traces: disk
    http:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:QUERY_HTTP_PORT:-16686}
    grpc:
      endpoint: ${env:LISTEN_HOST:-127.0.0.1}:${env:QUERY_GRPC_PORT:-16685}

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics:
      level: none
