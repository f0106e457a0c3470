#!/bin/bash
# mmdebstrap's set-up hook: aims the new root's package sources at the mirrors that this host uses.
# The sources that mmdebstrap chose are saved, because they are the ones that the image keeps.
set -euo pipefail
sources=$1/etc/apt/sources.list

# host_mirror LABEL prints where the host gets that Debian archive, or nothing.
host_mirror() {
	# shellcheck disable=SC2016 # apt expands the format
	apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | sed -n 1p
}

# The signed-by option would name the host's Debian keyring, which may be older than the suite.
sed 's/ \[[^]]*\]//' "$sources" >"$WORK/sources.list"

main=${CAISSON_DEBIAN_MIRROR:-$(host_mirror Debian)}
security=${CAISSON_DEBIAN_SECURITY_MIRROR:-$(host_mirror Debian-Security)}
while read -r type default suite components; do
	case $suite in
	*-security) echo "$type ${security:-$default} $suite $components" ;;
	*) echo "$type ${main:-$default} $suite $components" ;;
	esac
done <"$WORK/sources.list" >"$sources"
