#!/usr/bin/env bash
# Installs the AppArmor profiles of this checkout or package, where the host has AppArmor. With --print it
# only shows them, and with --remove it takes them away.
#
# One confines gVisor's kernel. The other lets Caisson make user namespaces, which Ubuntu restricts
# from 24.04 on. That grant goes by path, so whoever can write to bin/ can give it to any program.
set -euo pipefail
scripts=$(dirname "$0")
checkout=$(cd "$scripts/.." && pwd -P)
PATH=$PATH:/usr/sbin:/sbin

name=caisson-$(printf %s "$checkout" | sha256sum | cut -c 1-12)
file=/etc/apparmor.d/$name

profiles() {
	if [[ $checkout == *[][{}*?^,@\"\\]* || $checkout == *[[:cntrl:]]* ]]; then
		echo "AppArmor would read part of the path $checkout as a pattern. Move the checkout." >&2
		return 1
	fi
	# AppArmor 3 knows nothing of user namespaces, and restricts none.
	local abi=3.0
	[[ ! -e /etc/apparmor.d/abi/4.0 ]] || abi=4.0
	cat <<-EOF
		# For the Caisson in $checkout.
		abi <abi/$abi>,
		include <tunables/global>

		# The prewarmer becomes the kernel, by a descriptor that AppArmor cannot attach a profile to.
		profile $name-kernel "$checkout/bin/gvisor-bin/gvisor-sentry-prewarmer" flags=(attach_disconnected, mediate_deleted) {
		  "$checkout/bin/gvisor-bin/*" mrix,
		  signal peer=$name-kernel,
		  ptrace peer=$name-kernel,

		$(sed 's/^./  &/' "$scripts/gvisor-kernel.apparmor")
		}
	EOF
	[[ $abi == 3.0 ]] || cat <<-EOF

		# This confines nothing.
		profile $name "$checkout/bin/{caisson,caisson-shim,caisson-runsc,runsc}" flags=(unconfined) {
		  userns,
		}
	EOF
}

if [[ ${1:-} == --print ]]; then
	profiles
	exit
fi
if [[ ${1:-} == --remove ]]; then
	[[ -e $file ]] || exit 0
	"$scripts/as-root.sh" apparmor_parser --remove "$file" || echo "The profiles of $file were not loaded" >&2
	exec "$scripts/as-root.sh" rm "$file"
fi
# A container may see that its host has AppArmor, and have no way to load a profile.
[[ -d /sys/kernel/security/apparmor && -e /etc/apparmor.d/abi/3.0 ]] && command -v apparmor_parser >/dev/null || exit 0

staged=$(mktemp)
trap 'rm -f "$staged"' EXIT
profiles >"$staged"
cmp -s "$staged" "$file" && exit 0

echo "Installing $file, the AppArmor profiles of $checkout/bin"
# Loaded first, so that a profile that the parser refuses is not left for the next boot.
"$scripts/as-root.sh" apparmor_parser --replace --skip-cache "$staged"
"$scripts/as-root.sh" install -m 644 "$staged" "$file"
