apiVersion: apps/v1
kind: StatefulSet
metadata: {name: alertmanager}
spec:
  serviceName: alertmanager
  selector: {matchLabels: {app: alertmanager}}
  template:
    metadata: {labels: {app: alertmanager}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65534, runAsNonRoot: true, fsGroup: 65534}
      containers:
        - name: alertmanager
          image: prom/alertmanager:v0.35.0
          args:
            - --config.file=/config/alertmanager.yaml
            - --storage.path=/data
            - --cluster.listen-address=
          readinessProbe: {httpGet: {port: 9093, path: /-/ready}}
          resources: {requests: {cpu: 20m, memory: 64Mi}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: alertmanager}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: alertmanager}
spec:
  selector: {app: alertmanager}
  ports: [{name: http, port: 9093}]
