#!/bin/sh
# Makes plain folders of the repositories that were made inside a workspace, so that their files can come back: FOLDER
set -eu
cd "$1"
find . -mindepth 2 -name .git -prune -exec sh -ec '
	for nested; do
		dir=${nested%/.git}
		if [ ! -f "$nested/caisson-lfs" ]; then
			rm -r -f "$nested"
			git -C "${dir%/*}" update-index --force-remove -- "${dir##*/}"
			echo "$dir was a repository of its own: its files come back, and its history does not" >&2
		fi
	done' sh {} +
