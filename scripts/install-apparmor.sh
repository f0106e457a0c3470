#!/usr/bin/env bash
# Lets this checkout's programs make user namespaces where AppArmor restricts them, as it does from
# Ubuntu 24.04 on. Elsewhere it does nothing. With --print it only shows the profile.
#
# The grant goes by path, so whoever can write to bin/ can give it to any program.
set -euo pipefail
scripts=$(dirname "$0")
checkout=$(cd "$scripts/.." && pwd -P)

name=caisson-$(printf %s "$checkout" | sha256sum | cut -c 1-12)
file=/etc/apparmor.d/$name

profile() {
	if [[ $checkout == *[][{}*?^,@\"\\]* || $checkout == *[[:cntrl:]]* ]]; then
		echo "AppArmor would read part of the path $checkout as a pattern. Move the checkout." >&2
		return 1
	fi
	cat <<-EOF
		# Lets the Caisson in $checkout make user namespaces. It confines nothing.
		abi <abi/4.0>,
		include <tunables/global>

		profile $name "$checkout/bin/{caisson,caisson-shim,runsc,gvisor-bin/*}" flags=(unconfined) {
		  userns,
		}
	EOF
}

if [[ ${1:-} == --print ]]; then
	profile
	exit
fi
[[ $(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null) == 1 ]] || exit 0

staged=$(mktemp)
trap 'rm -f "$staged"' EXIT
profile >"$staged"
cmp -s "$staged" "$file" && exit 0

echo "Installing the AppArmor profile $file, which lets $checkout/bin make user namespaces"
# Loaded first, so that a profile that the parser refuses is not left for the next boot.
"$scripts/as-root.sh" apparmor_parser --replace --skip-cache "$staged"
"$scripts/as-root.sh" install -m 644 "$staged" "$file"
