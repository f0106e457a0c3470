#!/bin/sh
# Runs a command with a folder as its root, in a new mount namespace: unshare --mount enter.sh ROOT COMMAND...
# A chroot would not do, since its users cannot make user namespaces.
set -eu
root=$1
shift
if [ "$(readlink /proc/self/ns/mnt)" = "$(readlink /proc/$PPID/ns/mnt)" ]; then
	echo "$0 needs a mount namespace of its own" >&2
	exit 1
fi
mount --bind "$root" "$root"
for folder in dev proc sys; do
	mount --rbind "/$folder" "$root/$folder"
done
cd "$root"
pivot_root . mnt
umount --lazy /mnt
cd /tmp
exec "$@"
