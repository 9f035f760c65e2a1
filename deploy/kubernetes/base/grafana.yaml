apiVersion: apps/v1
kind: StatefulSet
metadata: {name: grafana}
spec:
  serviceName: grafana
  selector: {matchLabels: {app: grafana}}
  template:
    metadata: {labels: {app: grafana}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 472, runAsNonRoot: true, fsGroup: 472}
      containers:
        - name: grafana
          image: grafana/grafana:13.1.0
          readinessProbe: {httpGet: {port: 3000, path: /api/health}}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          volumeMounts:
            - {name: config, mountPath: /etc/grafana/grafana.ini, subPath: grafana.ini}
            - {name: config, mountPath: /etc/grafana/provisioning/datasources/torchvitals.yaml, subPath: datasources.yaml}
            - {name: config, mountPath: /etc/grafana/provisioning/dashboards/torchvitals.yaml, subPath: dashboards.yaml}
            - {name: dashboards, mountPath: /etc/torchvitals/dashboards}
            - {name: data, mountPath: /var/lib/grafana}
      volumes:
        - {name: config, configMap: {name: grafana}}
        - {name: dashboards, configMap: {name: dashboards}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: grafana}
spec:
  selector: {app: grafana}
  ports: [{name: http, port: 3000}]
