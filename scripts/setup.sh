#!/usr/bin/env bash
# Prepares this host to run Caisson, and in a checkout to build it. It changes only what is missing, and says so first.
set -euo pipefail
scripts=$(dirname "$0")

if [[ -e $scripts/../go.mod ]]; then
	"$scripts/install-packages.sh" build
else
	"$scripts/install-packages.sh" run
fi
if ((EUID != 0)); then
	"$scripts/subordinate-ids.sh" "$(id -un)"
fi
"$scripts/install-apparmor.sh" ||
	echo "Going on without the AppArmor profiles; caisson doctor says what this host then allows" >&2
