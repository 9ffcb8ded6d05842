#!/usr/bin/env bash
# Usage: test-adapters.sh [NAME [PYTEST-ARGUMENT...]]
# Runs the tests of each folder of tests/adapters, or of one, in an environment of its own.
set -euo pipefail
scripts=$(dirname "$0")
venv=${VENV:-.venv}

# The frameworks' packages conflict, and some need a newer Python, which conda-forge has.
prepare() {
    local folder=$1 environment=$2
    local inputs=(pyproject.toml tests/adapters/requirements.txt "$folder"/{python,requirements.txt})
    cat "${inputs[@]}" | cmp -s - "$environment/.inputs" && return
    echo "Installing $folder/requirements.txt into $environment."
    [[ $("$environment/bin/python" --version 2>/dev/null) == "Python $(<"$folder/python")"* ]] ||
        micromamba create --quiet --yes --prefix "$(realpath -m "$environment")" \
            --override-channels --channel conda-forge "python=$(<"$folder/python")"
    TARGET=$environment "$scripts/uv-pip.sh" "$venv" install --editable . \
        --requirements tests/adapters/requirements.txt --requirements "$folder/requirements.txt"
    cat "${inputs[@]}" >"$environment/.inputs"
}

if (($#)); then
    folders=("tests/adapters/$1")
    shift
else
    mapfile -t folders < <(dirname tests/adapters/*/python)
fi
status=0
for folder in "${folders[@]}"; do
    environment=$venv/adapters/${folder##*/}
    prepare "$folder" "$environment"
    PATH=$(realpath "$environment")/bin:$PATH PYTHONPATH=$PWD python -m pytest "$folder" "$@" ||
        status=$?
done
exit "$status"
