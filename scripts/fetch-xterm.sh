#!/usr/bin/env bash
# Leaves xterm.js, which draws the console's terminal, in FOLDER: fetch-xterm.sh FOLDER
# It comes through npm, and so through this machine's registry settings. Nothing of the packages is run.
set -euo pipefail
xterm=@xterm/xterm@6.0.0
fit=@xterm/addon-fit@0.11.0
sums='908e66e04af6c8dc6b00dd3b54de088e2e81e5ed866284fd6c2fb3c2d1c7a3f6  xterm-xterm-6.0.0.tgz
26003b4517a132b64e4ff228fd88a5fda3fff5e606c76093f6dcff772e9ecec0  xterm-addon-fit-0.11.0.tgz'

target=$(realpath -m "$1")
if ! command -v npm >/dev/null; then
	echo "The console will have no terminal, which comes from the npm package $xterm. For one, install npm and build again." >&2
	exit 0
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
npm pack --loglevel=error --ignore-scripts "$xterm" "$fit" >/dev/null
if ! sha256sum --check --status <<<"$sums"; then
	echo "$xterm or $fit does not have the SHA-256 that $0 pins" >&2
	exit 1
fi
tar -xzf xterm-xterm-*.tgz package/LICENSE package/lib/xterm.js package/css/xterm.css
mv package/LICENSE xterm.LICENSE
tar -xzf xterm-addon-fit-*.tgz package/LICENSE package/lib/addon-fit.js
mv package/LICENSE addon-fit.LICENSE
install -D -m 644 -t "$target" package/lib/*.js package/css/xterm.css ./*.LICENSE
