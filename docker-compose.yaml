# The torchvitals stack on one machine: docs/fleet.md. The versions match the Go modules in tools/.
name: torchvitals

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: {max-size: 20m, max-file: "5"}

x-healthcheck: &healthcheck
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 30s

services:
  collector:
    <<: *service
    # This image holds the Collector alone, so nothing in it can run a health check. Prometheus watches it instead.
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/torchvitals/collector.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0
      TRACES_ENDPOINT: jaeger:4317
      METRICS_ENDPOINT: http://prometheus:9090/api/v1/otlp
      LOGS_ENDPOINT: http://victorialogs:9428/insert/opentelemetry
    volumes:
      - ./collector-config/collector.yaml:/etc/torchvitals/collector.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on:
      jaeger: {condition: service_started}
      prometheus: {condition: service_started}
      victorialogs: {condition: service_started}

  jaeger:
    <<: *service
    image: jaegertracing/jaeger:2.12.0
    command: [--config=/etc/torchvitals/jaeger.yaml]
    environment:
      LISTEN_HOST: 0.0.0.0
      DATA_DIR: /tmp/jaeger
      OTEL_TRACES_SAMPLER: always_off # Or Jaeger stores a trace of each query, the health check's too.
    volumes:
      - ./collector-config/jaeger.yaml:/etc/torchvitals/jaeger.yaml:ro
      - jaeger:/tmp # The image does not run as root, and a new volume anywhere else would belong to root.
    ports:
      - 127.0.0.1:16686:16686
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:16686/api/services"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/torchvitals/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      - --web.external-url=http://localhost:9090
    volumes:
      - ./collector-config/prometheus:/etc/torchvitals:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  victorialogs:
    <<: *service
    # This image has nothing to run a health check with either.
    image: victoriametrics/victoria-logs:v1.52.2
    command: [-storageDataPath=/victoria-logs-data, -retentionPeriod=15d]
    volumes:
      - victorialogs:/victoria-logs-data
    ports:
      - 127.0.0.1:9428:9428

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.35.0
    command:
      - --config.file=/etc/torchvitals/alertmanager.yaml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://localhost:9093
    volumes:
      - ./collector-config/alertmanager.yaml:/etc/torchvitals/alertmanager.yaml:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:13.1.0
    environment:
      # Anyone on this machine may look. There is no administrator until GRAFANA_ADMIN_PASSWORD is set.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: ${GRAFANA_ADMIN_PASSWORD:+false}
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:-}
    volumes:
      - ./collector-config/grafana/grafana.ini:/etc/grafana/grafana.ini:ro
      - ./collector-config/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./collector-config/grafana/dashboards:/etc/torchvitals/dashboards:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    healthcheck:
      <<: *healthcheck
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  jaeger:
  prometheus:
  victorialogs:
  alertmanager:
  grafana:
