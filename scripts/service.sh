#!/usr/bin/env bash
# Runs this copy of Caisson as a systemd service, under an account of its own. As root:
#
#   service.sh install    sets it up and starts it; run it again after an upgrade
#   service.sh remove     stops it and takes it away, and keeps its settings and data
#
# The .deb brings its own unit and settings, and calls only "prepare" and "release".
set -euo pipefail
scripts=$(dirname "$0")
prefix=$(cd "$scripts/.." && pwd -P)
PATH=$PATH:/usr/sbin:/sbin
umask 022

unit=/etc/systemd/system/caisson.service
override=/etc/systemd/system/caisson.service.d/00-older-systemd.conf
link=/usr/local/bin/caisson

fail() {
	echo "$*" >&2
	exit 1
}

systemd_runs() { [[ -d /run/systemd/system ]]; }

remove_override() {
	rm -f "$override"
	[[ ! -d ${override%/*} ]] || rmdir --ignore-fail-on-non-empty "${override%/*}"
}

# Without DelegateSubgroup, systemd cannot start a server while the last one's sandboxes are still there.
fit_systemd() {
	local version
	version=$(systemctl --version 2>/dev/null | sed -nE '1s/^systemd ([0-9]+).*/\1/p') || true
	if [[ -z $version ]] || ((version >= 254)); then
		remove_override
		return
	fi
	mkdir -p "${override%/*}"
	printf '%s\n' "# For systemd $version, which lacks DelegateSubgroup. A crash of the server ends its sandboxes." \
		'[Service]' 'KillMode=mixed' >"$override"
}

prepare() {
	getent group caisson >/dev/null || groupadd --system caisson
	getent passwd caisson >/dev/null ||
		useradd --system --gid caisson --home-dir /var/lib/caisson --shell /usr/sbin/nologin --comment Caisson caisson
	"$scripts/subordinate-ids.sh" caisson
	# systemd would make these, but the account's commands may come before the first start.
	[[ -e /var/lib/caisson ]] || install -d -o caisson -g caisson -m 700 /var/lib/caisson
	[[ -e /var/cache/caisson ]] || install -d -o caisson -g caisson /var/cache/caisson
	[[ -e /var/log/caisson ]] || install -d -o caisson -g caisson -m 750 /var/log/caisson
	fit_systemd
	"$scripts/install-apparmor.sh" ||
		echo "Going on without the AppArmor profiles; caisson doctor says what this host then allows" >&2
}

release() {
	remove_override
	"$scripts/install-apparmor.sh" --remove
}

install_service() {
	[[ $prefix =~ ^[[:alnum:]/._+-]+$ ]] || fail "systemd would misread the path $prefix. Move it to /opt/caisson."
	[[ -x $prefix/bin/caisson ]] || fail "There is no $prefix/bin/caisson. Run make build first."
	[[ ! -e /usr/lib/caisson/bin/caisson ]] || fail "The caisson package is installed, and has its own service."
	"$scripts/install-packages.sh" run
	prepare
	runuser -u caisson -- test -x "$prefix/bin/caisson" ||
		fail "The account caisson cannot reach $prefix/bin/caisson. Move it to /opt/caisson."

	[[ -e /etc/caisson/policy.yaml ]] || install -D -m 644 "$prefix/packaging/production.yaml" /etc/caisson/policy.yaml
	[[ -e /etc/default/caisson ]] || install -D -m 600 "$scripts/caisson.default" /etc/default/caisson
	mkdir -p "${unit%/*}"
	sed "s|/opt/caisson|$prefix|" "$scripts/caisson.service" >"$unit"
	ln -sfn "$prefix/bin/caisson" "$link"
	if ! systemd_runs; then
		echo "Installed $unit. systemd is not running, so nothing was started."
		return
	fi
	systemctl daemon-reload
	systemctl enable caisson
	systemctl restart caisson
}

remove_service() {
	[[ -e $unit ]] || fail "There is no $unit to remove."
	if systemd_runs; then
		systemctl disable --now caisson
	fi
	rm "$unit"
	[[ $(readlink "$link") != "$prefix/bin/caisson" ]] || rm "$link"
	release
	if systemd_runs; then
		systemctl daemon-reload
	fi
	echo "Kept: the account caisson, /etc/caisson, /etc/default/caisson, and caisson in /var/lib, /var/log and /var/cache."
}

case ${1:-} in
install | remove | prepare | release) ((EUID == 0)) || fail "This needs root: sudo $0 $1" ;;&
install | remove) "$1_service" ;;
prepare | release) "$1" ;;
*) fail "Usage: $0 install|remove" ;;
esac
