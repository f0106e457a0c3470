#!/usr/bin/env bash
# Installs whichever system packages are missing from the named groups: install-packages.sh GROUP...
set -euo pipefail

missing=()

# need PACKAGE COMMAND... notes the package as missing unless the command succeeds. Asking for the
# tool, and not the package, accepts one that was installed in another way.
need() {
	"${@:2}" >/dev/null 2>&1 || missing+=("$1")
}

for group; do
	case $group in
	build)
		need gcc command -v gcc
		need libc6-dev test -e /usr/include/stdio.h
		;&
	run)
		need ca-certificates test -s /etc/ssl/certs/ca-certificates.crt -o -s /etc/pki/tls/certs/ca-bundle.crt -o -s /etc/ssl/ca-bundle.pem
		need erofs-utils command -v mkfs.erofs
		# Elsewhere, the built-in templates start from a Debian image.
		if command -v apt-get >/dev/null; then
			need mmdebstrap command -v mmdebstrap
		fi
		need mount command -v mount
		need python3-pip python3 -m pip --version
		need uidmap command -v newuidmap
		;;
	dist-amd64)
		need gcc-x86-64-linux-gnu command -v x86_64-linux-gnu-gcc
		need libc6-dev-amd64-cross x86_64-linux-gnu-gcc -E -include gnu/stubs.h -xc /dev/null
		;;
	dist-arm64)
		need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc
		need libc6-dev-arm64-cross aarch64-linux-gnu-gcc -E -include gnu/stubs.h -xc /dev/null
		;;
	test-dist)
		need qemu-user command -v qemu-aarch64
		need systemd command -v systemd-analyze
		;;
	test)
		need chromium command -v chromium
		need curl command -v curl
		need git command -v git
		need git-lfs command -v git-lfs
		need iproute2 command -v ip
		need npm command -v npm
		need openssl command -v openssl
		need postgresql compgen -G '/usr/lib/postgresql/*/bin/initdb'
		need python3-venv python3 -c 'import ensurepip'
		need shellcheck command -v shellcheck
		# For srt, which the benchmark measures as a baseline.
		need bubblewrap command -v bwrap
		need ripgrep command -v rg
		need socat command -v socat
		;;
	cluster)
		need containerd command -v containerd
		need containernetworking-plugins test -x /usr/lib/cni/ptp
		need iptables test -x /usr/sbin/iptables
		;;
	microvm)
		need e2fsprogs test -x /sbin/mkfs.ext4
		need qemu-system-x86 command -v qemu-system-x86_64
		need xz-utils command -v xz
		;;
	lab)
		need e2fsprogs test -x /sbin/mkfs.ext4
		need qemu-system-x86 command -v qemu-system-x86_64
		;;
	*)
		echo "unknown group of packages: $group" >&2
		exit 2
		;;
	esac
done
((${#missing[@]})) || exit 0

if ! command -v apt-get >/dev/null; then
	echo "This is not Debian or Ubuntu. Install the equivalents of: ${missing[*]}" >&2
	exit 1
fi
echo "Installing system packages: ${missing[*]}"
apt_get=("$(dirname "$0")/as-root.sh" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
# One unreachable third-party source fails the update, but need not stop the installation.
"${apt_get[@]}" update || echo "Some package lists could not be updated; trying with the rest" >&2
"${apt_get[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
