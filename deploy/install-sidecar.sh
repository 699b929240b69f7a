#!/bin/sh
# Installs the receiver alone into a new virtual environment: install-sidecar.sh FOLDER
set -eu
source=$(cd "$(dirname "$0")/.." && pwd)
python3 -m venv "$1"
"$1/bin/pip" install --quiet --no-cache-dir --constraint "$source/requirements.lock" \
  --requirement "$source/deploy/sidecar-requirements.txt"
"$1/bin/pip" install --quiet --no-cache-dir --no-deps "$source"
"$1/bin/pip" uninstall --quiet --yes setuptools pip
