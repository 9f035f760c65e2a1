apiVersion: apps/v1
kind: StatefulSet
metadata: {name: victorialogs}
spec:
  serviceName: victorialogs
  selector: {matchLabels: {app: victorialogs}}
  template:
    metadata: {labels: {app: victorialogs}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 10001, runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: victorialogs
          image: victoriametrics/victoria-logs:v1.52.2
          args:
            - -storageDataPath=/data/logs
            - -retentionPeriod=15d
          readinessProbe: {httpGet: {port: 9428, path: /health}}
          resources: {requests: {cpu: 200m, memory: 512Mi}}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: victorialogs}
spec:
  selector: {app: victorialogs}
  ports: [{name: http, port: 9428}]
