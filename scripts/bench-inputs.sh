#!/usr/bin/env bash
# Packs the real work that the tiers are compared on, from this machine's package mirrors: bench-inputs.sh TAR
set -euo pipefail
target=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p inputs/{simplejson,npm,lz4}

python3 -m pip download --quiet --disable-pip-version-check --no-deps --no-binary simplejson simplejson==3.20.1
tar -xf simplejson-*.tar.gz -C inputs/simplejson --strip-components=1

npm pack --silent lz4@0.6.5 >/dev/null
tar -xf lz4-*.tgz -C inputs/lz4 --strip-components=4 package/deps/lz4/lib

cd inputs/npm
echo '{"dependencies": {"express": "4.21.2", "lodash": "4.17.21"}}' >package.json
# With addresses in the lock file, npm ci finds each package in the cache by its digest.
npm install --silent --omit-lockfile-registry-resolved=false --cache cache --ignore-scripts --no-audit --no-fund
rm -rf node_modules cache/_logs

tar -C "$work/inputs" -cf "$target" simplejson npm lz4
