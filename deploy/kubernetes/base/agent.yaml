apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 10001, runAsNonRoot: true, fsGroup: 10001}
      tolerations: [{effect: NoSchedule, operator: Exists}] # A job on a node with no agent has nowhere to send.
      containers:
        - name: agent
          image: otel/opentelemetry-collector-contrib:0.165.0
          args: [--config=/config/agent.yaml]
          env:
            - {name: LISTEN_HOST, value: 0.0.0.0}
            - {name: GATEWAY_ENDPOINT, value: "https://gateway.torchvitals.svc:4318"}
            - {name: TLS_CA_FILE, value: /secret/ca.crt}
            - {name: TOKEN_FILE, value: /secret/token}
            - {name: QUEUE_DIR, value: /queue}
          readinessProbe: {httpGet: {port: 13133}}
          resources: {requests: {cpu: 20m, memory: 128Mi}, limits: {memory: 384Mi}}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: secret, mountPath: /secret}
            - {name: queue, mountPath: /queue}
      volumes:
        - {name: config, configMap: {name: agent}}
        - name: secret
          secret: {secretName: torchvitals, items: [{key: token, path: token}, {key: ca.crt, path: ca.crt}]}
        - {name: queue, emptyDir: {}} # It outlives the container, but not the pod.
---
apiVersion: v1
kind: Service
metadata: {name: agent}
spec:
  selector: {app: agent}
  internalTrafficPolicy: Local
  ports: [{name: otlp-grpc, port: 4317}, {name: otlp-http, port: 4318}]
