#!/usr/bin/env bash
# Leaves a Node that is new enough for the E2B SDK at DIR/bin/node: install-node.sh DIR
# Debian 12 and 13 and Ubuntu 22.04 and 24.04 all package one that is too old.
set -euo pipefail
dir=$(realpath -m "$1")
version=22.24.0

new_enough='const [major, minor] = process.versions.node.split(".").map(Number);
process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)'

rm -rf "$dir"
if node -e "$new_enough" 2>/dev/null; then
	mkdir -p "$dir/bin"
	ln -s "$(node -p process.execPath)" "$dir/bin/node"
elif command -v micromamba >/dev/null; then
	echo "Installing Node 22 from conda-forge into $1"
	micromamba create --quiet --yes --prefix "$dir" --channel conda-forge 'nodejs>=22.19,<23' >/dev/null
else
	echo "Installing Node $version from npm into $1"
	mkdir -p "$dir"
	cd "$dir"
	archive=$(npm pack --loglevel=error "node-linux-$(node -p process.arch)@$version")
	tar -xzf "$archive" --strip-components=1 package/bin/node
	rm "$archive"
fi
