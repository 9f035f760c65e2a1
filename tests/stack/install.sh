#!/bin/sh
# Install what `make test-stack` needs besides Go, Python and openssl: Docker Compose 2 or later and Kustomize, which
# check the shipped files with no engine or cluster. Then build the stack's programs.
set -eu

from_conda_forge() {
    prefix="${XDG_CACHE_HOME:-$HOME/.cache}/torchvitals/$1"
    [ -d "$prefix/bin" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "Install $1, or micromamba so that this script can." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$2"
}

docker compose version >/dev/null 2>&1 || from_conda_forge compose "docker-compose>=2"
command -v kustomize >/dev/null || from_conda_forge kustomize "kustomize>=5"

"${PYTHON:-python3}" "$(dirname "$0")/../../tools/build.py"
