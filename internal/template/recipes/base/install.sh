# shellcheck shell=bash
# The base template: Debian with a shell, a C compiler, Python and Node. Sourced by build.sh.

packages=(
	ca-certificates curl git less mount netbase passwd procps sudo tzdata unzip xz-utils
	gcc libc6-dev make
	python3 python-is-python3 python3-pip python3-venv
	nodejs npm
)

# host_apt_settings prints the part of the host's apt configuration that says how to reach mirrors.
host_apt_settings() {
	apt-config dump | sed -nE '/ "";$/d; /^Acquire::(https?::|Retries |ForceIPv|Check-)/Ip'
	if [[ -r /etc/apt/auth.conf ]]; then
		echo 'Dir::Etc::netrc "/etc/apt/auth.conf";'
	fi
	echo 'Dir::Etc::netrcparts "/etc/apt/auth.conf.d";'
	# The work directory is closed to other users, apt's own among them.
	echo 'APT::Sandbox::User "root";'
}

bootstrap() {
	host_apt_settings >"$WORK/apt.conf"
	# shellcheck disable=SC2016 # the hooks' shell expands these
	mmdebstrap --mode=unshare --variant=apt --format=directory \
		--include="${packages[*]}" \
		--keyring="$RECIPE/keys" --aptopt="$WORK/apt.conf" --dpkgopt="$RECIPE/dpkg.cfg" \
		--setup-hook='bash "$RECIPE/apt-sources.sh" "$1"' \
		--extract-hook='echo "==> installing the core system"' \
		--essential-hook='echo "==> installing the compiler, Python and Node"' \
		trixie "$ROOT"
	rm "$ROOT/etc/apt/apt.conf.d/99mmdebstrap"
	cp "$WORK/sources.list" "$ROOT/etc/apt/sources.list"
	# Older releases of mmdebstrap extract the core system without dpkg's exclusions.
	find "$ROOT"/usr/share/{doc,info,locale,man} -type f ! -name copyright -delete
}

# print_readable FILE... prints those of the files that can be read.
print_readable() {
	local file
	for file; do
		if [[ -f $file && -r $file ]]; then
			cat "$file"
			echo
		fi
	done
}

# Runs the image's npm, so that the host needs none, with the host's npm settings, proxies and CAs.
# They are put in /tmp, which is emptied before packing.
install_node_modules() {
	local prefix=/usr/local/lib/caisson name cafiles settings=()
	install -D -m 644 -t "$ROOT$prefix" "$RECIPE"/node/*

	print_readable /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc \
		"${NPM_CONFIG_GLOBALCONFIG:-}" "${NPM_CONFIG_USERCONFIG:-${HOME:-}/.npmrc}" >"$ROOT/tmp/npmrc"
	mapfile -t cafiles < <(sed -n 's/^cafile *= *//p' "$ROOT/tmp/npmrc")
	print_readable /etc/ssl/certs/ca-certificates.crt "${cafiles[@]}" "${SSL_CERT_FILE:-}" \
		"${NODE_EXTRA_CA_CERTS:-}" "${NPM_CONFIG_CAFILE:-}" "${npm_config_cafile:-}" >"$ROOT/tmp/ca.pem"
	for name in $(compgen -e); do
		case ${name,,} in
		npm_* | *_proxy) settings+=("$name=${!name}") ;;
		esac
	done
	print_readable /etc/hosts >"$ROOT/etc/hosts"

	# Through a file, because any user can read a command line and a setting may hold a token.
	printf '%s\0' "${settings[@]}" >"$ROOT/tmp/env"
	# shellcheck disable=SC2016 # the inner shell expands these
	inside bash -c 'while IFS= read -rd "" v; do [[ -z $v ]] || export "$v"; done </tmp/env; exec "$@"' - \
		npm ci --prefix "$prefix" --userconfig /tmp/npmrc --cafile /tmp/ca.pem --cache /tmp/npm \
		--ignore-scripts --no-audit --no-fund --no-update-notifier --omit-lockfile-registry-resolved
}

configure() {
	rm "$ROOT"/usr/lib/python3*/EXTERNALLY-MANAGED
	# pip refuses to upgrade a package that Debian installed. With no record of these, it puts the new
	# release in /usr/local, which comes first.
	rm -rf "$ROOT"/usr/lib/python3/dist-packages/{packaging,pip,wheel}-*.dist-info

	rm -f "$ROOT"/etc/{resolv.conf,hostname,skel/.bash_logout}
	cp -R "$RECIPE/rootfs/." "$ROOT"
	chmod 440 "$ROOT/etc/sudoers.d/user"
	cp "$ROOT"/etc/skel/{.profile,.bashrc} "$ROOT/root"
	mkdir -p "$ROOT/opt/caisson"

	# One file to map at each program's start, in place of thirteen.
	inside localedef --add-to-archive /usr/lib/locale/C.utf8 >/dev/null

	inside useradd --uid 1000 --user-group --create-home --shell /bin/bash user
	# Python looks for this directory only when it starts. Without it, an interpreter that was
	# already warm would not see what pip installs later.
	inside mkdir -p /home/user/.local/bin "$(inside env HOME=/home/user python3 -m site --user-site)"
	echo 'prefix=/home/user/.local' >"$ROOT/home/user/.npmrc"
	inside chown -R user:user /home/user
	chmod 755 "$ROOT/home/user"
}

step "downloading Debian packages"
bootstrap
step "installing the JavaScript kernel's modules"
install_node_modules
configure
