apiVersion: v1
kind: Namespace
metadata: {name: torchvitals}
---
# The stores ask for no password, so only this namespace may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: stores}
spec:
  podSelector:
    matchExpressions: [{key: app, operator: NotIn, values: [agent, gateway]}]
  ingress:
    - from: [{podSelector: {}}]
