#!/usr/bin/env bash
# What the VM of kvm-nested.sh runs once it has booted, as root in a service. The VM ends with it.
set -euo pipefail
exec </dev/ttyS0 >/dev/ttyS0 2>&1
cd /opt/caisson
modprobe kvm-amd
export HOME=/root CAISSON_CACHE=$PWD/cache PYTHONPATH=$PWD/python:$PWD/test:$PWD/test/lab SLOWNESS=20 ROUNDS=1
export SSL_CERT_FILE=$PWD/ca-certificates.crt # the SDK does not start without any
export PYTEST="python3 -m pytest -p kvm_nested --timeout=3600 --verbose --tb=short --color=no"

mapfile -t arguments <arguments
if [[ ${arguments[1]:-} == --shell ]]; then
	setsid --ctty --wait bash --login || true
else
	test/lab/kvm.sh "${arguments[@]}"
fi
echo passed >/dev/ttyS1
