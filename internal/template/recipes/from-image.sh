#!/bin/bash
# Runs build.sh on a host that lacks Debian's tools: from-image.sh NAME WORK
#
# The functions here stand in for those tools. For the base template, PARENT_LAYER is the root of a
# Debian image. It leaves WORK/image.tar, which Caisson packs.
# shellcheck disable=SC2317,SC2329 # build.sh and the recipes call them

if ! command -v apt-get >/dev/null; then
	apt-config() { :; }
	apt-get() { :; }
	export -f apt-get
fi

# one_line_sources moves the image's package sources to the file where the recipe expects them.
one_line_sources() {
	local stanzas=$ROOT/etc/apt/sources.list.d/debian.sources
	if [[ -f $stanzas ]]; then
		awk '$1 == "URIs:" { uri = $2 }
			$1 == "Suites:" { for (i = 2; i <= NF; i++) print "deb", uri, $i, "main" }' "$stanzas" >"$ROOT/etc/apt/sources.list"
		rm "$stanzas"
	fi
}

# lend_host_settings lets the image's apt reach what the host can. Its files go in /tmp, which is
# emptied before packing, or are ones that the recipe replaces.
lend_host_settings() {
	local cafiles scheme lower upper
	mapfile -t cafiles < <(sed -nE 's/.*::CaInfo "(.*)";/\1/Ip' "$WORK/apt.conf")
	print_readable /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem \
		"${SSL_CERT_FILE:-}" "${cafiles[@]}" >"$ROOT/tmp/apt-ca.pem"
	print_readable /etc/apt/auth.conf /etc/apt/auth.conf.d/*.conf >"$ROOT/tmp/apt-auth.conf"
	rm -f "$ROOT"/etc/{hosts,resolv.conf}
	print_readable /etc/hosts >"$ROOT/etc/hosts"
	print_readable /etc/resolv.conf >"$ROOT/etc/resolv.conf"
	{
		for scheme in http https; do
			lower=${scheme}_proxy upper=${scheme^^}_PROXY
			[[ -z ${!lower:-${!upper:-}} ]] || echo "Acquire::$scheme::Proxy \"${!lower:-${!upper}}\";"
		done
		grep -vi '::CaInfo ' "$WORK/apt.conf"
		echo 'Acquire::https::CaInfo "/tmp/apt-ca.pem"; Dir::Etc::netrc "/tmp/apt-auth.conf";'
	} >"$ROOT/etc/apt/apt.conf.d/99mmdebstrap"
}

mmdebstrap() {
	local apt=(inside env DEBIAN_FRONTEND=noninteractive "no_proxy=${no_proxy:-${NO_PROXY:-}}" apt-get -y --no-install-recommends)
	mkdir -p "$ROOT"/{dev,mnt,proc,run,sys,tmp} "$ROOT"/usr/share/{doc,info,locale,man}
	one_line_sources
	bash "$RECIPE/apt-sources.sh" "$ROOT"
	lend_host_settings
	cp "$RECIPE/dpkg.cfg" "$ROOT/etc/dpkg/dpkg.cfg.d/99mmdebstrap"
	"${apt[@]}" update --error-on=any
	step "installing the compiler, Python and Node"
	"${apt[@]}" upgrade
	# shellcheck disable=SC2154 # the recipe sets it
	"${apt[@]}" install "${packages[@]}"
}

mkfs.erofs() { tar -C "$ROOT" --numeric-owner --mtime="@$EPOCH" -cf "$WORK/image.tar" .; }

# shellcheck source=/dev/null
source "$(dirname "$0")/build.sh" "$@"
