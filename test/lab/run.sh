#!/usr/bin/env bash
# Tests bin/ in a VM that has cgroup v2, systemd and AppArmor: run.sh [--shell | PYTEST_ARGUMENT...]
# The VM is emulated, has no network device, and keeps nothing that it writes.
set -euo pipefail
cd "$(dirname "$0")/../.."
cache=${CAISSON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/caisson}
lab=$cache/lab

if [[ $(uname -m) != x86_64 ]]; then
	echo "The lab is an x86-64 machine, and needs a bin/ that was built on one." >&2
	exit 1
fi
mkdir -p "$lab"
work=$(mktemp -d "$lab/run.XXXXXX")
trap 'rm -rf "$work"' EXIT

# pack DIR IMAGE makes a read-only disk that every user of the VM can read.
pack() {
	find "$1" -type d -exec chmod 755 {} +
	mkfs.erofs -x-1 --all-root "$work/disk" "$1" >/dev/null
	mv "$work/disk" "$2"
}

system=$lab/system-$(sha256sum <test/lab/build-image.sh | cut -c 1-12)
if [[ ! -e $system/root.img ]]; then
	echo "Building the lab's Debian in $system; this is done once and takes a few minutes"
	rm -rf "$lab"/system-*
	mkdir "$system"
	scripts/as-root.sh test/lab/build-image.sh "$system"
fi

# Emulated, the interpreter would take longer to warm up than Caisson waits for it.
records=("$cache"/templates/base-*.json)
templates=$lab/templates-$(grep -H '' "${records[@]}" | sha256sum | cut -c 1-12).img
if [[ ! -e $templates ]]; then
	echo "Packing the templates into $templates"
	rm -f "$lab"/templates-*.img
	mkdir -p "$work"/templates/{images,templates}
	install -m 644 "${records[@]}" "$work/templates/templates"
	grep -ohE '[0-9a-f]{64}' "${records[@]}" | sort -u | while read -r digest; do
		[[ ! -e $cache/images/$digest.erofs ]] || ln "$cache/images/$digest.erofs" "$work/templates/images"
	done
	pack "$work/templates" "$templates"
fi

mkdir -p "$work/checkout/test"
cp -r bin scripts "$work/checkout"
[[ ! -d dist ]] || find dist -name '*_amd64.deb' -exec cp {} "$work/checkout/caisson.deb" \;
cp -r test/harness test/lab "$work/checkout/test"
printf '%s\n' "$@" >"$work/checkout/arguments"
chmod -R a+rX "$work/checkout"
pack "$work/checkout" "$work/checkout.img"

kernel_arguments=(
	console=ttyS0 quiet loglevel=3 mitigations=off init_on_alloc=0 panic=-1 root=/dev/vda rw fsck.mode=skip
	# Without these, an emulated kernel may hang while it measures its clock.
	tsc=reliable "tsc_early_khz=$(awk '/^cpu MHz/ { printf "%d", $4 * 1000; exit }' /proc/cpuinfo)"
	systemd.show_status=false systemd.default_device_timeout_sec=900 systemd.default_timeout_start_sec=900
	systemd.mask=serial-getty@ttyS0.service systemd.mask=getty@tty1.service
	# The service only compiles the profiles of other programs, which takes minutes here.
	systemd.mask=apparmor.service
	systemd.mount-extra=/dev/vdb:/opt/caisson:erofs:ro systemd.mount-extra=/dev/vdc:/opt/templates:erofs:ro
	systemd.unit=multi-user.target systemd.wants=kernel-command-line.service
	systemd.run=/opt/caisson/test/lab/inside.sh systemd.run_success_action=reboot-force systemd.run_failure_action=reboot-force
)
# The second serial port carries the verdict.
qemu-system-x86_64 -machine q35 -accel tcg -cpu EPYC -smp "${LAB_CPUS:-1}" -m 4096 \
	-nodefaults -nic none -display none -no-reboot -sandbox on \
	-kernel "$system/vmlinuz" -initrd "$system/initrd.img" -append "${kernel_arguments[*]}" \
	-drive "if=virtio,format=raw,snapshot=on,file=$system/root.img" \
	-drive "if=virtio,format=raw,readonly=on,file=$work/checkout.img" \
	-drive "if=virtio,format=raw,readonly=on,file=$templates" \
	-serial stdio -serial "file:$work/verdict" 2> >(grep -v "TCG doesn't support requested feature" >&2)
grep -q passed "$work/verdict"
