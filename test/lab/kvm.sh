#!/usr/bin/env bash
# Runs the conformance suite on this host's KVM, then prints figures: kvm.sh FIRECRACKER|qemu [PYTEST_ARGUMENT...]
# Firecracker's jailer must be beside it. PYTEST, ROUNDS and SLOWNESS are for kvm-nested.sh.
set -euo pipefail
if [[ -z ${1:-} ]]; then
	echo "Name the monitor: make test-kvm FIRECRACKER=/path/to/firecracker, or FIRECRACKER=qemu" >&2
	exit 2
fi
settings="monitor: qemu"
[[ $1 == qemu ]] || settings="monitor: firecracker, firecracker: \"$(realpath -e "$1")\""
cd "$(dirname "$0")/../.."
export CONFORMANCE_TIERS=microvm CONFORMANCE_MICROVM="{$settings, slowness: ${SLOWNESS:-1}}"

policy=$(mktemp)
trap 'rm -f "$policy"' EXIT
printf 'version: 1\ntiers: {microvm: %s}\n' "$CONFORMANCE_MICROVM" >"$policy"

status=0
${PYTEST:-.tools/venv/bin/pytest} test/conformance "${@:2}" || status=$?
bin/kvmfigures bin/caisson "$policy" "${ROUNDS:-20}"
exit "$status"
