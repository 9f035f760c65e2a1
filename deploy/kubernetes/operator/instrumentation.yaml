apiVersion: opentelemetry.io/v1alpha1
kind: Instrumentation
metadata: {name: torchvitals, namespace: torchvitals}
spec:
  exporter: {endpoint: "http://agent.torchvitals.svc:4318"}
  resource: {addK8sUIDAttributes: true} # A Job's uid is then its run's id.
  python:
    image: registry.example.org/torchvitals:0.1.0
    env:
      # Empty, so that it is the script's name. The Operator might name each pod of one run differently.
      - {name: OTEL_SERVICE_NAME, value: ""}
      # So that alerts name the node, not the pod.
      - {name: OTEL_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
      - {name: OTEL_RESOURCE_ATTRIBUTES, value: "host.name=$(OTEL_NODE_NAME)"}
