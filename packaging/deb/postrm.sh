#!/bin/sh
set -e

if [ "$1" = purge ]; then
	deb-systemd-helper purge caisson.service >/dev/null || true
	rm -rf --one-file-system /var/cache/caisson
	# Keys, volumes and the audit log cannot be made again, so only their operator deletes them.
	if [ -e /var/lib/caisson ]; then
		echo "Kept /var/lib/caisson, /var/log/caisson and their account, caisson. Delete them if you are done with the data."
	fi
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
