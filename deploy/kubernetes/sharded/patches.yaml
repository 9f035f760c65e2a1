apiVersion: apps/v1
kind: StatefulSet
metadata: {name: prometheus, namespace: torchvitals}
spec:
  replicas: 2
  template:
    spec:
      containers:
        - name: prometheus
        - name: sidecar
          image: quay.io/thanos/thanos:v0.41.0
          args: [sidecar, "--prometheus.url=http://127.0.0.1:9090"]
          resources: {requests: {cpu: 100m, memory: 256Mi}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gateway, namespace: torchvitals}
spec:
  template:
    spec:
      containers:
        - name: gateway
          args: [--config=/config/gateway.yaml, --config=/config/shards.yaml]
          env:
            - {name: METRICS_ENDPOINT_1, value: "http://prometheus-1.prometheus-shards:9090/api/v1/otlp"}
---
# Grafana keeps its address, and now reaches Thanos there.
apiVersion: v1
kind: Service
metadata: {name: prometheus, namespace: torchvitals}
spec:
  selector: {app: thanos}
