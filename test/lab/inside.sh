#!/usr/bin/env bash
# What the lab VM runs once it has booted, as root in a service. The VM ends with it.
set -euo pipefail
exec </dev/ttyS0 >/dev/ttyS0 2>&1
cd /opt/caisson/test/lab
export PYTHONPATH=$PWD:$PWD/../harness
systemctl start systemd-logind.service systemd-user-sessions.service

for user in root alice; do
	# shellcheck disable=SC2016 # the user's shell expands it
	runuser -u "$user" -- sh -ec 'mkdir -p "$HOME/.cache/caisson"; cp -rs /opt/templates/. "$HOME/.cache/caisson"'
done
/opt/caisson/scripts/install-apparmor.sh
# So that "no swap" is put to the test.
fallocate --length 256M /swap
chmod 600 /swap
mkswap --quiet /swap
swapon /swap

mapfile -t arguments < <(grep . /opt/caisson/arguments)
if [[ ${arguments[0]:-} == --shell ]]; then
	setsid --ctty --wait bash --login || true
else
	python3 -B -m pytest "${arguments[@]}"
fi
echo passed >/dev/ttyS1
