# Start Prometheus with --web.enable-otlp-receiver. A Prometheus that you already run needs the three blocks marked "copy".
global:
  scrape_interval: 15s
  external_labels:
    grafana: ${GRAFANA_URL} # where alerts link to; unset, http://localhost:3000
    shard: ${SHARD} # tells several Prometheus apart under Thanos

# copy: the rules and dashboards use these resource attributes as labels. The others stay on target_info.
otlp:
  promote_resource_attributes:
    - torch.run.id
    - torch.run.attempt
    - dl.rank
    - host.name

# copy: retries and queues deliver samples late and out of order.
storage:
  tsdb:
    out_of_order_time_window: 30m

# copy
rule_files:
  - rules.yaml

alerting:
  alert_relabel_configs:
    - {action: labeldrop, regex: grafana|shard}
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: torchvitals-collector
    static_configs:
      - targets: ["collector:8888"]
