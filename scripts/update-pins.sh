#!/usr/bin/env bash
# Moves the Python and JavaScript lock files of the templates and the tests to the newest releases.
set -euo pipefail
cd "$(dirname "$0")/.."
recipes=internal/template/recipes

make .tools/stamps/node
export PATH=$PWD/.tools/node/bin:$PATH

tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m venv "$tools"
"$tools/bin/pip" install --quiet uv

# lock NAME OPTION... resolves NAME.in into NAME.txt.
lock() {
	"$tools/bin/uv" pip compile --quiet --upgrade --no-header --no-annotate "${@:2}" "$1.in" -o "$1.txt"
}

# The template has Debian 13's Python. The hashes cover the wheels of every architecture.
lock $recipes/code-interpreter-v1/requirements --python-version 3.13 \
	--python-platform x86_64-manylinux_2_39 --only-binary :all: --generate-hashes
lock test/requirements --universal --python-version 3.10
lock test/requirements-sdk-v1 --universal --python-version 3.10

for dir in $recipes/base/node test/js; do
	# The types stay with the Node that the template has.
	mapfile -t packages < <(node -p "Object.keys(require('./$dir/package.json').dependencies)
		.map(name => name + (name === '@types/node' ? '@20' : '@latest')).join('\n')")
	rm "$dir/package-lock.json"
	npm install --prefix "$dir" --package-lock-only --save-exact --omit-lockfile-registry-resolved \
		--no-audit --no-fund "${packages[@]}"
done
