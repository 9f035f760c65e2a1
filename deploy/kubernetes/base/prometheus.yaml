apiVersion: apps/v1
kind: StatefulSet
metadata: {name: prometheus}
spec:
  serviceName: prometheus-shards
  selector: {matchLabels: {app: prometheus}}
  template:
    metadata: {labels: {app: prometheus}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65534, runAsNonRoot: true, fsGroup: 65534}
      containers:
        - name: prometheus
          image: prom/prometheus:v3.16.0
          args:
            - --config.file=/config/prometheus.yaml
            - --storage.tsdb.path=/data
            - --web.enable-otlp-receiver
          env:
            - {name: SHARD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: GRAFANA_URL, value: "http://localhost:3000"} # as people reach it
          readinessProbe: {httpGet: {port: 9090, path: /-/ready}}
          resources: {requests: {cpu: "2", memory: 8Gi}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: prometheus}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 200Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: prometheus}
spec:
  selector: {app: prometheus}
  ports: [{name: http, port: 9090}]
---
apiVersion: v1
kind: Service
metadata: {name: prometheus-shards}
spec:
  clusterIP: None
  selector: {app: prometheus}
  ports: [{name: http, port: 9090}]
