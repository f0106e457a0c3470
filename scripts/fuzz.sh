#!/usr/bin/env bash
# Runs every Go fuzz target in turn, since `go test` fuzzes only one at a time: fuzz.sh DURATION
set -euo pipefail
duration=$1

grep -rHo --include='*_test.go' --exclude-dir=.tools --exclude-dir=node_modules '^func Fuzz\w*' . | sort |
	while IFS=: read -r file declaration; do
		target=${declaration#func }
		echo "Fuzzing $target in ${file%/*} for $duration"
		go test -run '^$' -fuzz "^$target\$" -fuzztime "$duration" "${file%/*}" </dev/null
	done
