apiVersion: apps/v1
kind: StatefulSet
metadata: {name: jaeger}
spec:
  serviceName: jaeger
  selector: {matchLabels: {app: jaeger}}
  template:
    metadata: {labels: {app: jaeger}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 10001, runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: jaeger
          image: jaegertracing/jaeger:2.12.0
          args:
            - --config=/config/jaeger.yaml
          env:
            - {name: LISTEN_HOST, value: 0.0.0.0}
            - {name: DATA_DIR, value: /data}
            - {name: OTEL_TRACES_SAMPLER, value: always_off}
          readinessProbe: {httpGet: {port: 16686, path: /api/services}}
          resources: {requests: {cpu: 500m, memory: 2Gi}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: jaeger}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: jaeger}
spec:
  selector: {app: jaeger}
  ports: [{name: otlp-grpc, port: 4317}, {name: http, port: 16686}]
