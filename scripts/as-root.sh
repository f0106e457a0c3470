#!/usr/bin/env bash
# Runs a command as root, through sudo if need be.
set -euo pipefail

if ((EUID == 0)); then
	exec "$@"
elif command -v sudo >/dev/null; then
	exec sudo "$@"
fi
echo "This step needs root, and sudo is not installed. Have root run: $*" >&2
exit 1
