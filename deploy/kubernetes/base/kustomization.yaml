# The whole stack, in the namespace torchvitals: docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: torchvitals
resources:
  - ../../../collector-config
  - namespace.yaml
  - agent.yaml
  - gateway.yaml
  - prometheus.yaml
  - victorialogs.yaml
  - jaeger.yaml
  - alertmanager.yaml
  - grafana.yaml
