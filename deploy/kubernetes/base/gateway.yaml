apiVersion: apps/v1
kind: StatefulSet
metadata: {name: gateway}
spec:
  serviceName: gateway
  replicas: 2
  selector: {matchLabels: {app: gateway}}
  template:
    metadata: {labels: {app: gateway}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 10001, runAsNonRoot: true, fsGroup: 10001} # Without fsGroup, a new volume is root's.
      containers:
        - name: gateway
          image: otel/opentelemetry-collector-contrib:0.165.0
          args:
            - --config=/config/gateway.yaml
          env:
            - {name: LISTEN_HOST, value: 0.0.0.0}
            - {name: TLS_CERT_FILE, value: /secret/tls.crt}
            - {name: TLS_KEY_FILE, value: /secret/tls.key}
            - {name: TOKEN_FILE, value: /secret/token}
            - {name: QUEUE_DIR, value: /data/queue}
            - {name: METRICS_ENDPOINT, value: "http://prometheus-0.prometheus-shards:9090/api/v1/otlp"}
            - {name: LOGS_ENDPOINT, value: "http://victorialogs:9428/insert/opentelemetry"}
            - {name: TRACES_ENDPOINT, value: "jaeger:4317"}
            - {name: TRACES_INSECURE, value: "true"}
          readinessProbe: {httpGet: {port: 13133}}
          resources: {requests: {cpu: "1", memory: 1Gi}, limits: {memory: 2560Mi}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: gateway}}
        - {name: secret, secret: {secretName: torchvitals}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app: gateway}
  ports: [{name: otlp-grpc, port: 4317}, {name: otlp-http, port: 4318}]
---
# Where Prometheus asks whether any gateway is up.
apiVersion: v1
kind: Service
metadata: {name: collector}
spec:
  selector: {app: gateway}
  ports: [{name: metrics, port: 8888}]
