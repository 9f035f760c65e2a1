apiVersion: apps/v1
kind: Deployment
metadata: {name: thanos}
spec:
  selector: {matchLabels: {app: thanos}}
  template:
    metadata: {labels: {app: thanos}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 65534, runAsNonRoot: true}
      containers:
        - name: thanos
          image: quay.io/thanos/thanos:v0.41.0
          args:
            - query
            - --http-address=0.0.0.0:9090
            - --query.replica-label=shard
            - --endpoint=dns+prometheus-shards.torchvitals.svc:10901
          readinessProbe: {httpGet: {port: 9090, path: /-/ready}}
          resources: {requests: {cpu: 500m, memory: 1Gi}}
