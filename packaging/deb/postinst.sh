#!/bin/sh
set -e
case $1 in configure | abort-upgrade | abort-deconfigure | abort-remove) ;; *) exit 0 ;; esac

/usr/lib/caisson/scripts/service.sh prepare

# This is true of a first installation too. A service that its operator disabled stays so.
if deb-systemd-helper --quiet was-enabled caisson.service; then
	deb-systemd-helper enable caisson.service >/dev/null || true
else
	deb-systemd-helper update-state caisson.service >/dev/null || true
fi

if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
	# A service that was started by hand is not enabled, and must come back all the same.
	start=deb-systemd-invoke
	[ ! -e /run/caisson-was-active ] || start=systemctl
	rm -f /run/caisson-was-active
	$start start caisson.service || echo 'Caisson did not start; "journalctl -u caisson" says why' >&2
fi
