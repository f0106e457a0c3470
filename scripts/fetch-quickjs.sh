#!/usr/bin/env bash
# Leaves the Wasm tier's build of QuickJS at FILE: fetch-quickjs.sh FILE
# It comes through npm, and so through this machine's registry settings. Nothing of the package is run.
set -euo pipefail
package=quickjs-wasi@3.7.1
sha256=4dc2ff0d041a35fa89e2b08158c4fd4b625aafd134a297eb8da33a99f776ee21

target=$(realpath -m "$1")
if ! command -v npm >/dev/null; then
	echo "JavaScript on the wasm tier comes from the npm package $package: install npm, and try again" >&2
	exit 1
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
tar -xzf "$(npm pack --loglevel=error --ignore-scripts "$package")" --strip-components=1 package/quickjs.wasm package/LICENSE
if ! echo "$sha256  quickjs.wasm" | sha256sum --check --status; then
	echo "quickjs.wasm of $package does not have the SHA-256 that $0 pins" >&2
	exit 1
fi
install -D -m 644 LICENSE "$target.LICENSE"
install -m 644 quickjs.wasm "$target.new"
mv -f "$target.new" "$target"
