# The stack with two Prometheus, and Thanos Query over them: docs/scale.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: torchvitals
resources: [../base, thanos.yaml]
patches:
  - path: patches.yaml
