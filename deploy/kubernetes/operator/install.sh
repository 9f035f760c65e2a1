#!/bin/sh
# Install torchvitals into the folder $1, from wheels that run on any Python from 3.10. That leaves out gRPC, and torch.
set -eu
pip="${PYTHON:-python3} -m pip install --quiet --no-compile --upgrade --target"

$pip "$1" --no-deps "$(dirname "$0")/../../.."
$pip "$1" --only-binary :all: --python-version 3.10 --platform "manylinux2014_$(uname -m)" --abi abi3 --abi none \
    opentelemetry-sdk opentelemetry-instrumentation opentelemetry-exporter-otlp-proto-http nvidia-ml-py psutil
