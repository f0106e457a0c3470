#!/usr/bin/env bash
# Packs one platform's programs into dist/: pack.sh VERSION OS ARCH BIN [STAGE [DEBIAN_ROOT]]
# macOS gets a tarball of the command line. Linux gets a tarball and a .deb, and with DEBIAN_ROOT an image.
# With ONLY_IMAGE set, it writes just the image, to the file of that name.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "$0")/.."
version=$1 os=$2 arch=$3 bin=$4 stage=${5:-} debian_root=${6:-}
tools=.tools/dist
umask 022

if [[ ! $version =~ ^[[:alnum:]][[:alnum:].+-]*$ ]]; then
	echo "VERSION must be letters, digits, dots, pluses and dashes, like v1.2.0; not '$version'" >&2
	exit 1
fi
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH

name=caisson-$version-$os-$arch
work=$(mktemp -d "$tools/pack.XXXXXX")
trap 'rm -rf "$work"' EXIT
tree=$work/$name root=$work/root

# archive DIR MEMBER... prints a tar that depends only on the files' contents and modes.
archive() {
	tar -C "$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf - "${@:2}"
}

# The tree has a checkout's layout, so the scripts and the manual's links work in both.
make_tree() {
	local programs=(caisson) data=() inside=()
	mkdir -p "$tree"/{bin,completions}
	git ls-files -z README.md LICENSE docs examples packaging/{helm,production.yaml} internal/api/admin/openapi.yaml |
		xargs -0 cp --parents -t "$tree"
	if [[ $os == linux ]]; then
		programs+=(caisson-{shim,runsc,vm,pod,wasm} runc runsc gvisor-bin/gvisor_sentry)
		data=(guest.erofs quickjs.wasm gvisor-bin/gvisor-{sentry-prewarmer,proc-umounter})
		inside=(-quickjs "$bin/quickjs.wasm.LICENSE" "$stage/caisson-guest")
		cp --parents -t "$tree" scripts/{as-root,install-apparmor,install-packages,service,setup,subordinate-ids}.sh \
			scripts/{caisson.default,caisson.service,gvisor-kernel.apparmor}
	fi
	tar -C "$bin" -cf - "${programs[@]}" "${data[@]}" | tar -C "$tree/bin" --no-same-owner -xf -
	"$tools/licences" -embedded internal "${inside[@]}" "${programs[@]/#/$bin/}" >"$tree/THIRD-PARTY-LICENSES"
	bin/caisson completion bash >"$tree/completions/caisson.bash"
	bin/caisson completion zsh >"$tree/completions/_caisson"
	bin/caisson completion fish >"$tree/completions/caisson.fish"
	chmod -R u=rwX,go=rX,a-s "$tree"
}

# make_root moves the tree's files to where Debian has them.
make_root() {
	local doc=$root/usr/share/doc/caisson
	mkdir -p "$root"/usr/{bin,lib/caisson,lib/systemd/system} "$doc"
	install -D -m 644 "$tree/packaging/production.yaml" "$root/etc/caisson/policy.yaml"
	install -D -m 600 "$tree/scripts/caisson.default" "$root/etc/default/caisson"
	install -D -m 644 "$tree/completions/caisson.bash" "$root/usr/share/bash-completion/completions/caisson"
	install -D -m 644 -t "$root/usr/share/zsh/vendor-completions" "$tree/completions/_caisson"
	install -D -m 644 -t "$root/usr/share/fish/vendor_completions.d" "$tree/completions/caisson.fish"
	sed 's|/opt/caisson/docs|/usr/share/doc/caisson/docs|; s|/opt/caisson/bin|/usr/bin|' \
		"$tree/scripts/caisson.service" >"$root/usr/lib/systemd/system/caisson.service"
	rm -r "$tree/completions" "$tree"/scripts/caisson.{default,service}
	mv "$tree"/{bin,scripts} "$root/usr/lib/caisson"
	mv "$tree"/* "$doc"
	# Systems that leave out manuals still keep this name.
	cat "$doc"/{LICENSE,THIRD-PARTY-LICENSES} >"$doc/copyright"
	ln -s ../lib/caisson/bin/caisson "$root/usr/bin/caisson"
}

# debian_version prints one that rises with git's history: v1.2.0-rc1 < v1.2.0 < v1.2.0-3-g1a2b3c4.
debian_version() {
	if [[ $version =~ ^v?[0-9]+\. ]]; then
		sed -E 's/^v//; s/-dirty$/+dirty/; s/-([0-9]+)-g([0-9a-f]+)/+\1.g\2/; s/-/~/g' <<<"$version"
	else
		echo "0~$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).${version//-/+}"
	fi
}

make_deb() {
	local release libc size script
	release=$(debian_version)
	# runc alone is linked with the C library.
	libc=$(grep -aoP 'GLIBC_\K[0-9]+(\.[0-9]+)+' "$bin/runc" | sort -V | tail -n 1)
	size=$(du -sk --apparent-size "$root" | cut -f 1)
	mkdir "$work/control"
	sed "s/@VERSION@/$release/; s/@ARCH@/$arch/; s/@SIZE@/$size/; s/@LIBC@/$libc/" packaging/deb/control >"$work/control/control"
	install -m 644 packaging/deb/conffiles "$work/control"
	for script in postinst prerm postrm; do
		install -m 755 "packaging/deb/$script.sh" "$work/control/$script"
	done
	(cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum) >"$work/control/md5sums"
	mv "$work/control" "$root/DEBIAN"
	dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "dist/caisson_${release}_$arch.deb" >/dev/null
}

make_image() {
	# The image has no service, and its server runs as the container's root.
	archive "$root" --exclude=etc/default --exclude=usr/lib/systemd etc usr | gzip -n >"$work/layer.tar.gz"
	"$tools/oci" -version "$version" -arch "$arch" -created "$SOURCE_DATE_EPOCH" -out "$work/image" \
		"$debian_root" "$work/layer.tar.gz"
	archive "$work/image" --mode=u=rwX,go=rX blobs index.json manifest.json oci-layout >"${ONLY_IMAGE:-dist/$name.oci.tar}"
}

echo "Packing $name"
make_tree
if [[ -n ${ONLY_IMAGE:-} ]]; then
	make_root
	make_image
	exit
fi
archive "$work" "$name" | gzip -n >"dist/$name.tar.gz"
[[ $os == linux ]] || exit 0
make_root
make_deb
[[ -z $debian_root ]] || make_image
