#!/usr/bin/env bash
# Prepares this host to build and run Caisson. It changes only what is missing, and says so first.
set -euo pipefail
scripts=$(dirname "$0")

# ensure_subordinate_ids FILE OPTION gives this user a range in the file, after all the others.
# Without root, they are what lets a template or a sandbox have more than one user.
ensure_subordinate_ids() {
	local file=$1 option=$2 count=65536 user name first size next=100000
	user=$(id -un)
	if [[ -e $file ]]; then
		while IFS=: read -r name first size; do
			[[ $first$size =~ ^[0-9]+$ ]] || continue
			if [[ $name == "$user" || $name == "$EUID" ]] && ((size >= count)); then
				return
			fi
			next=$((first + size > next ? first + size : next))
		done <"$file"
	fi
	echo "Giving $user $count subordinate IDs from $next in $file"
	[[ -e $file ]] || "$scripts/as-root.sh" touch "$file"
	"$scripts/as-root.sh" usermod "$option" "$next-$((next + count - 1))" "$user"
}

"$scripts/install-packages.sh" build
if ((EUID != 0)); then
	ensure_subordinate_ids /etc/subuid --add-subuids
	ensure_subordinate_ids /etc/subgid --add-subgids
fi
"$scripts/install-apparmor.sh" ||
	echo "Going on without the AppArmor profiles; caisson doctor says what this host then allows" >&2
