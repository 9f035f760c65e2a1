# Reads the files of a finished run, and sends them to an OTLP/HTTP endpoint. It keeps watching until it is stopped.
receivers:
  file_log:
    include: ["${env:RUN_FOLDER}/**/*.jsonl", "${env:RUN_FOLDER}/**/*.jsonl.gz"]
    exclude: ["${env:RUN_FOLDER}/**/spool/*"] # Copies of what could not be delivered, for `torchvitals replay`.
    start_at: beginning
    compression: auto
    max_log_size: 64MiB
    # Files are told apart by their first bytes, and all of a process's files start with the same resource.
    fingerprint_size: 16KiB

connectors:
  otlp_json:

exporters:
  otlp_http:
    endpoint: ${env:OTLP_ENDPOINT:-http://127.0.0.1:4318}
    sending_queue:
      block_on_overflow: true
      num_consumers: 1

service:
  pipelines:
    logs/lines: {receivers: [file_log], exporters: [otlp_json]}
    traces: {receivers: [otlp_json], exporters: [otlp_http]}
    metrics: {receivers: [otlp_json], exporters: [otlp_http]}
    logs: {receivers: [otlp_json], exporters: [otlp_http]}
  telemetry:
    metrics:
      level: none
