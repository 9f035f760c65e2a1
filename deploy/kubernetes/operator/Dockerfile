# What the OpenTelemetry Operator copies into each pod. From the repository's root:
#   docker build --file deploy/kubernetes/operator/Dockerfile --tag registry.example.org/torchvitals:0.1.0 .
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY src /source/src
COPY deploy/kubernetes/operator/install.sh /source/deploy/kubernetes/operator/
RUN /source/deploy/kubernetes/operator/install.sh /autoinstrumentation && chmod -R a+rX /autoinstrumentation

FROM busybox:1.37
COPY --from=build /autoinstrumentation /autoinstrumentation
USER 65534
