#!/bin/sh
# Stands in for Git LFS's filters in a sandbox that lacks it, with the same store: clean|smudge
set -eu
store=${0%/*}/lfs/objects
mkdir -p "$store"
input=$(mktemp "$store/incoming.XXXXXX")
trap 'rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))

digest=
if [ "$size" -lt 1024 ]; then
	digest=$(LC_ALL=C sed -n '1{/^version https:..git-lfs.github.com.spec.v1$/!q;};2s/^oid sha256:\([0-9a-f]\{64\}\)$/\1/p' "$input")
fi
locate() { folder=$store/$(echo "$digest" | sed 's|\(..\)\(..\).*|\1/\2|'); }

if [ "$1" = smudge ] && [ -n "$digest" ] && locate && [ -f "$folder/$digest" ]; then
	cat "$folder/$digest"
elif [ "$1" = smudge ] || [ -n "$digest" ] || [ "$size" -eq 0 ]; then
	cat "$input"
else
	digest=$(sha256sum <"$input" | cut -c1-64)
	locate
	if [ ! -f "$folder/$digest" ]; then
		mkdir -p "$folder"
		chmod 644 "$input"
		mv "$input" "$folder/$digest"
	fi
	printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "$digest" "$size"
fi
