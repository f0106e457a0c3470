#!/usr/bin/env bash
# Builds the lab's Debian 13 into DIR/root.img, DIR/vmlinuz and DIR/initrd.img, as root: build-image.sh DIR [PACKAGE...]
set -euo pipefail
dir=$1
keyring=$(realpath "$(dirname "$0")/../../internal/template/recipes/base/keys/debian-trixie.asc")
export PATH=$PATH:/usr/sbin:/sbin

# With neither of these, mmdebstrap picks Debian's own mirror.
# shellcheck disable=SC2016 # apt expands the format
mirror=${CAISSON_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)}

root=$(mktemp -d "$dir/root.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
umask 022

packages=(
	apparmor dbus-user-session libpam-systemd linux-image-cloud-amd64 procps python3-pytest python3-pytest-timeout
	e2fsprogs systemd-sysv udev zstd "${@:2}"
)
# shellcheck disable=SC2016 # the hooks' shell expands $1
mmdebstrap --quiet --variant=essential --include="${packages[*]} passwd mount" --keyring="$keyring" \
	--aptopt="Dir::Etc::Trusted \"$keyring\"" \
	--setup-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
	--setup-hook='printf "MODULES=list\nRESUME=none\nFSTYPE=ext4\n" >"$1/etc/initramfs-tools/conf.d/lab"' \
	--customize-hook='printf "virtio_pci\nvirtio_blk\next4\n" >>"$1/etc/initramfs-tools/modules"' \
	--customize-hook='chroot "$1" update-initramfs -u' \
	--customize-hook='chroot "$1" useradd --create-home --shell /bin/bash alice' \
	--customize-hook='chroot "$1" systemd-machine-id-setup' \
	trixie "$root" ${mirror:+"$mirror"}

install -m 644 "$root"/boot/vmlinuz-* "$dir/vmlinuz"
install -m 644 "$root"/boot/initrd.img-* "$dir/initrd.img"
mkfs.ext4 -q -F -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" "$dir/root.new" 16G
mv "$dir/root.new" "$dir/root.img"
