#!/usr/bin/env bash
# Usage: with-runtime.sh COMMAND...
# Runs a command with what the runtime that it will choose needs: an engine, or the rootless tools.
set -euo pipefail

if python -m pool_server.runtime.choice | grep -qx rootless && unshare --map-root-user true; then
    make --silent rootless-tools
    exec "$@"
fi
SWE_POOL_RUNTIME=docker exec "$(dirname "$0")/with-engine.sh" "$@"
