#!/bin/sh
set -e

# Before an upgrade too, so that the server saves its sandboxes with the programs that started them.
if [ -d /run/systemd/system ]; then
	if [ "$1" = upgrade ] && systemctl --quiet is-active caisson.service; then
		touch /run/caisson-was-active
	fi
	deb-systemd-invoke stop caisson.service || true
fi
if [ "$1" = remove ]; then
	/usr/lib/caisson/scripts/service.sh release
fi
