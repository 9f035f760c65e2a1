#!/bin/sh
# Install what `make test-stack` needs besides Go, Python and openssl: Docker Compose 2 or later, which checks
# docker-compose.yaml and needs no Docker engine for that. Then build the stack's programs.
set -eu

compose="${XDG_CACHE_HOME:-$HOME/.cache}/torchvitals/compose"
if ! docker compose version >/dev/null 2>&1 && [ ! -x "$compose/bin/docker-compose" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "Install Docker Compose, or micromamba so that this script can." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$compose" --channel conda-forge "docker-compose>=2"
fi

"${PYTHON:-python3}" "$(dirname "$0")/../../tools/build.py"
