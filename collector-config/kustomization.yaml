# These files as ConfigMaps, for deploy/kubernetes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - {name: agent, files: [agent.yaml]}
  - {name: gateway, files: [gateway.yaml, shards.yaml]}
  - {name: jaeger, files: [jaeger.yaml]}
  - {name: prometheus, files: [prometheus/prometheus.yaml, prometheus/rules.yaml]}
  - {name: alertmanager, files: [alertmanager.yaml]}
  - name: grafana
    files:
      - grafana/grafana.ini
      - datasources.yaml=grafana/provisioning/datasources/torchvitals.yaml
      - dashboards.yaml=grafana/provisioning/dashboards/torchvitals.yaml
  - {name: dashboards, files: [grafana/dashboards/fleet.json, grafana/dashboards/gpu.json, grafana/dashboards/job.json]}
