#!/bin/sh
# Writes how the files differ from the trees that they started as: OUTPUT FOLDER [PATH TREE COMMIT]...
# The format is described in export.go. It leaves the repositories' indexes and objects as they are.
set -eu
exec >"$1"
cd "$2"
shift 2
scratch=$(mktemp -d)
trap 'rm -r "$scratch" </dev/null' EXIT

export_one() (
	cd "$1"
	if [ -n "$3" ]; then range=$3..HEAD; else range=HEAD; fi
	git log --reverse --no-merges --no-show-signature --format=%B "$range" -- 2>/dev/null | tr -d '\000' | head -c 16384
	printf '\000'

	own=$(mktemp -d "$scratch/XXXXXX")
	mkdir "$own/info"
	(cd "$(git rev-parse --git-path objects)" && pwd) >"$own/info/alternates"
	cp -p "$(git rev-parse --git-path index)" "$own/index"
	export GIT_OBJECT_DIRECTORY="$own" GIT_INDEX_FILE="$own/index"
	git -c core.safecrlf=false -c core.splitIndex=false -c advice.addEmbeddedRepo=false add --all >&2
	tree=$(git write-tree)
	git diff-tree -r -z --no-renames --ignore-submodules=none "$2" "$tree"
	printf '\000'

	git diff-tree -r --no-renames "$2" "$tree" | sed -n 's/^:[0-7]* 1[02]0[0-7]* [0-9a-f]* \([0-9a-f]*\) .*/\1/p' >"$own/changed"
	git cat-file --batch='%(objectsize)' <"$own/changed"

	store=$(git rev-parse --git-common-dir)/lfs/objects
	if [ -d "$store" ]; then
		git cat-file --batch <"$own/changed" | LC_ALL=C sed -n 's|^oid sha256:\(\([0-9a-f]\{2\}\)\([0-9a-f]\{2\}\)[0-9a-f]\{60\}\)$|\2/\3/\1|p' | sort -u |
			while read -r object; do
				if [ -f "$store/$object" ]; then
					wc -c <"$store/$object"
					cat "$store/$object"
					echo
				fi
			done
	fi
	echo end
)

while [ $# -gt 0 ]; do
	if [ -e "$1/.git" ]; then
		printf 'changes\000'
		export_one "$1" "$2" "$3"
	else
		printf 'gone\000'
	fi
	shift 3
done
