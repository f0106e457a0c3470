#!/bin/sh
# Makes working trees from an archive of .git folders: ARCHIVE FOLDER [PATH FILES INDEX]...
set -eu
for program in git tar; do
	command -v "$program" >/dev/null || { echo "the template has no $program" >&2 && exit 1; }
done
mkdir "$2"
cd "$2"
tar -xf "$1"
rm "$1"
shift 2
while [ $# -gt 0 ]; do
	git -C "$1" read-tree --reset -u "$2"
	git -C "$1" read-tree --reset "$3"
	git -C "$1" update-index -q --refresh || true
	if [ -f "$1/.gitmodules" ]; then
		git -C "$1" submodule -q init 2>/dev/null || true
	fi
	shift 3
done
