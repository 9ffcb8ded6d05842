#!/usr/bin/env bash
# Usage: uv-pip.sh VENV COMMAND ARGUMENT...
# Runs `uv pip` with the package index that pip is set to use, which uv would ignore.
# TARGET names an environment to install into, if that is not VENV.
set -euo pipefail
venv=$1 command=$2
shift 2

index=${PIP_INDEX_URL:-$("$venv/bin/python" -m pip config get global.index-url 2>/dev/null || true)}
if [[ -n $index && -z ${UV_DEFAULT_INDEX:-}${UV_INDEX_URL:-} ]]; then
    export UV_DEFAULT_INDEX=$index
fi
exec "$venv/bin/uv" pip "$command" --quiet --python "${TARGET:-$venv}/bin/python" "$@"
