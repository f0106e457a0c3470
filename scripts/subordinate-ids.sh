#!/usr/bin/env bash
# Gives a user ranges of subordinate IDs, unless it has them: subordinate-ids.sh USER
# Without root, they are what lets a template have more than one user.
set -euo pipefail
scripts=$(dirname "$0") user=$1 count=65536
uid=$(id -u "$user")

# ensure_range FILE OPTION adds a range after all the others.
ensure_range() {
	local file=$1 option=$2 name first size next=100000
	if [[ -e $file ]]; then
		while IFS=: read -r name first size; do
			[[ $first$size =~ ^[0-9]+$ ]] || continue
			if [[ $name == "$user" || $name == "$uid" ]] && ((size >= count)); then
				return
			fi
			next=$((first + size > next ? first + size : next))
		done <"$file"
	fi
	echo "Giving $user $count subordinate IDs from $next in $file"
	[[ -e $file ]] || "$scripts/as-root.sh" touch "$file"
	"$scripts/as-root.sh" usermod "$option" "$next-$((next + count - 1))" "$user"
}

ensure_range /etc/subuid --add-subuids
ensure_range /etc/subgid --add-subgids
