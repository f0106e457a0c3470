#!/usr/bin/env bash
# Prints the image's lower layer, as root: a compressed tar of Debian with what the .deb depends on.
set -euo pipefail
cd "$(dirname "$0")/.."
export RECIPE=$PWD/internal/template/recipes/base
WORK=$(mktemp -d)
export WORK
trap 'rm -rf "$WORK"' EXIT

packages=$(sed -nE 's/ \([^)]*\)//g; s/^(Depends|Recommends)://p' packaging/deb/control | xargs)
apt-config dump | sed -nE '/ "";$/d; /^Acquire::(https?::|Retries |ForceIPv|Check-)/Ip' >"$WORK/apt.conf"

# The last hooks take out what belongs to the machine that builds it.
# shellcheck disable=SC2016 # the hooks' shell expands these
mmdebstrap --quiet --variant=apt --format=tar --include="$packages" \
	--keyring="$RECIPE/keys" --aptopt="$WORK/apt.conf" --dpkgopt="$RECIPE/dpkg.cfg" \
	--setup-hook='bash "$RECIPE/apt-sources.sh" "$1"' \
	--customize-hook='cp "$WORK/sources.list" "$1/etc/apt/sources.list"' \
	--customize-hook='rm "$1/etc/apt/apt.conf.d/99mmdebstrap" "$1"/var/lib/apt/lists/*_*' \
	--customize-hook=': >"$1/etc/resolv.conf"; : >"$1/etc/hostname"' \
	trixie - | gzip -n
