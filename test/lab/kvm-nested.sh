#!/usr/bin/env bash
# Runs kvm.sh in an emulated VM whose CPU has AMD's virtualisation, for a host with no KVM of its
# own: kvm-nested.sh FIRECRACKER|qemu [PYTEST_ARGUMENT...]. Its figures measure the emulator.
set -euo pipefail
monitor=${1:?name a firecracker, or qemu}
[[ $monitor == qemu ]] || monitor=$(realpath -e "$monitor")
cd "$(dirname "$0")/../.."
cache=${CAISSON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/caisson}
lab=$cache/lab
mkdir -p "$lab"
work=$(mktemp -d "$lab/run.XXXXXX")
trap 'rm -rf "$work"' EXIT

system=$lab/kvm-$(cat test/lab/build-image.sh test/requirements.txt | sha256sum | cut -c 1-12)
if [[ ! -e $system/root.img ]]; then
	echo "Building the lab's Debian in $system; this is done once and takes a few minutes"
	rm -rf "$lab"/kvm-*
	mkdir "$system"
	python3 -m pip install --quiet --target "$system/python" --python-version 3.13 --only-binary :all: --no-deps --no-compile \
		-r test/requirements.txt
	scripts/as-root.sh test/lab/build-image.sh "$system" iproute2 openssl qemu-system-x86
fi

# The lab has no network, so it is given the guest kernel and the template. This run leaves both in the cache.
printf 'version: 1\ntiers: {microvm: {emulate: true}}\n' >"$work/policy.yaml"
bin/caisson run --data "$work/data" --policy "$work/policy.yaml" --tier microvm --timeout 1m -- true

disk=$work/disk
mkdir -p "$disk"/{test,monitor,cache/{images,templates,microvm}}
cp -r bin docs pyproject.toml /etc/ssl/certs/ca-certificates.crt "$disk"
cp -r test/{conftest.py,conformance,harness,lab} "$disk/test"
cp -rl "$system/python" "$disk"
cp -rl "$cache"/microvm/kernel-* "$disk/cache/microvm"
cp "$cache"/templates/base-*.json "$disk/cache/templates"
grep -ohE '[0-9a-f]{64}' "$cache"/templates/base-*.json | sort -u | while read -r digest; do
	[[ ! -e $cache/images/$digest.erofs ]] || ln "$cache/images/$digest.erofs" "$disk/cache/images"
done
if [[ $monitor != qemu ]]; then
	name=$(basename "$monitor")
	cp "$monitor" "$disk/monitor/firecracker"
	cp "$(dirname "$monitor")/jailer${name#firecracker}" "$disk/monitor/jailer"
	monitor=/opt/caisson/monitor/firecracker
fi
printf '%s\n' "$monitor" "${@:2}" >"$disk/arguments"
# Writable, since the cache is on it.
PATH=$PATH:/usr/sbin:/sbin mkfs.ext4 -q -O ^has_journal -d "$disk" "$work/disk.img" 32G >/dev/null

kernel_arguments=(
	console=ttyS0 quiet loglevel=3 mitigations=off init_on_alloc=0 panic=-1 root=/dev/vda rw fsck.mode=skip
	tsc=reliable "tsc_early_khz=$(awk '/^cpu MHz/ { printf "%d", $4 * 1000; exit }' /proc/cpuinfo)"
	systemd.show_status=false systemd.default_device_timeout_sec=900 systemd.default_timeout_start_sec=infinity
	systemd.mask=serial-getty@ttyS0.service systemd.mask=getty@tty1.service systemd.mask=apparmor.service
	systemd.mount-extra=/dev/vdb:/opt/caisson:ext4:noinit_itable
	systemd.unit=multi-user.target systemd.wants=kernel-command-line.service
	systemd.run=/opt/caisson/test/lab/kvm-inside.sh systemd.run_success_action=reboot-force systemd.run_failure_action=reboot-force
)
# The second serial port carries the verdict.
qemu-system-x86_64 -machine q35 -accel tcg -cpu EPYC,+svm,+npt -smp 1 -m 4096 \
	-nodefaults -nic none -display none -no-reboot -sandbox on \
	-kernel "$system/vmlinuz" -initrd "$system/initrd.img" -append "${kernel_arguments[*]}" \
	-drive "if=virtio,format=raw,snapshot=on,file=$system/root.img" \
	-drive "if=virtio,format=raw,cache=unsafe,file=$work/disk.img" \
	-serial stdio -serial "file:$work/verdict" 2> >(grep -v "TCG doesn't support requested feature" >&2)
grep -q passed "$work/verdict"
