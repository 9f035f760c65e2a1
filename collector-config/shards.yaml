# Give this after gateway.yaml, with a second --config, to share the runs out between two Prometheus.
# A shard keeps the runs whose id hashes into its range. For more shards, divide 00 to ff evenly, and give each a filter,
# an exporter and a pipeline. A filter's conditions say what it drops.
processors:
  filter/0:
    metric_conditions:
      - SHA256(Concat([resource.attributes["torch.run.id"]], "")) >= "80"
  filter/1:
    metric_conditions:
      - SHA256(Concat([resource.attributes["torch.run.id"]], "")) < "80"

exporters:
  # The first shard is gateway.yaml's METRICS_ENDPOINT. Each has a queue of its own, so one that is away holds up no other.
  otlp_http/metrics_1:
    endpoint: ${env:METRICS_ENDPOINT_1}
    retry_on_failure: {max_elapsed_time: 0s, initial_interval: 1s, max_interval: 5s}
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:QUEUE_BYTES:-4294967296}

service:
  pipelines:
    metrics: {receivers: [otlp], processors: [memory_limiter, filter/0], exporters: [otlp_http/metrics]}
    metrics/1: {receivers: [otlp], processors: [memory_limiter, filter/1], exporters: [otlp_http/metrics_1]}
