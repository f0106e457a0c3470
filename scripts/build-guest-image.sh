#!/usr/bin/env bash
# Packs the guest agent and the kernels: build-guest-image.sh AGENT KERNELS_DIR OUTPUT
# The same contents always give the same bytes, because snapshots are keyed by the image's digest.
set -euo pipefail
agent=$1 kernels=$2 output=$3

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

install -m 755 "$agent" "$root/caisson-guest"
mkdir "$root/kernels"
tar -C "$kernels" --exclude=__pycache__ --exclude='.*_cache' --exclude=node_modules -cf - . |
	tar -C "$root/kernels" -xf -
chmod -R u=rwX,go=rX,a-s "$root"

# The options that gVisor needs are those of a template's image.
mkfs.erofs -x-1 -E noinline_data --all-root -T 1767225600 -U 6ca1550e-0000-4000-8000-000000000001 \
	"$output" "$root" >/dev/null
