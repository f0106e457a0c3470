#!/usr/bin/env bash
# Runs govulncheck on all the Go that Caisson ships: vulncheck.sh GOVULNCHECK [FLAG...]
# It exits with 3 if a known vulnerability can be reached, and with 1 if it could not check.
set -uo pipefail
verdict=0

check() {
	CGO_ENABLED=0 "$@"
	case $? in
	0) ;;
	3) verdict=3 ;;
	*)
		echo "The check did not finish, so it shows nothing. If the database cannot be reached from here," \
			"name a copy: make vulncheck VULNDB=file:///PATH" >&2
		exit 1
		;;
	esac
}

# runc is a module of its own. It comes first because it is quick.
check "$@" -mode=binary bin/runc
check "$@" ./cmd/... ./client/... gvisor.dev/gvisor/runsc
exit "$verdict"
