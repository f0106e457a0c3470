#!/bin/bash
# Builds one template's image: build.sh NAME WORK
#
# Runs as root of private mount and PID namespaces, so no mount or process outlives it.
# Starts from the tar file PARENT_LAYER, if set, and leaves WORK/image.erofs. With KEEP_LAYER set it
# also leaves WORK/layer.tar, for templates that build on this one.
set -euo pipefail
umask 022

export WORK=$2
export RECIPE=$WORK/recipes/$1
export TMPDIR=$WORK/tmp
export PATH=$PATH:/usr/sbin:/sbin
export LC_ALL=C.UTF-8
unset SOURCE_DATE_EPOCH
ROOT=$WORK/root

# Every file in an image has this modification time.
EPOCH=1767225600

# step TEXT shows a line of progress. All other output goes to the build log.
step() { echo "==> $*"; }

# inside COMMAND... runs a command in the new root, with nothing of the host's environment.
inside() {
	# shellcheck disable=SC2016 # the inner shell expands these
	unshare --mount sh -ec '
		mount --rbind /dev "$0/dev"
		mount -t proc proc "$0/proc"
		exec env -i HOME=/tmp LANG=C.UTF-8 PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
			chroot "$0" "$@"' "$ROOT" "$@"
}

# Bytecode records its source's modification time, so the sources first get the one that they will
# have in the image. Unchecked bytecode would be no faster, as Python stats the source either way,
# and would silently ignore an edit to an installed library.
compile_python() {
	inside bash -ec "
		find /usr/lib/python3* /usr/local/lib/python3* /etc/python3* -name '*.py' -exec touch -cd @$EPOCH {} +
		python3 -m compileall -q -j 0 -x /tests/ /usr/lib/python3* /usr/local/lib/python3*"
}

tidy() {
	find "$ROOT"/{dev,mnt,proc,run,sys,tmp,var/tmp} -mindepth 1 -delete
	find "$ROOT"/var/{cache/apt,lib/apt/lists,log} -type f -delete
	rm -f "$ROOT"/var/cache/debconf/*-old "$ROOT"/var/lib/dpkg/*-old
}

mount --make-rprivate /
mount -t proc proc /proc
mkdir "$ROOT" "$TMPDIR"

if [[ -n ${PARENT_LAYER:-} ]]; then
	step "unpacking the template that it builds on"
	tar -C "$ROOT" --numeric-owner -xpf "$PARENT_LAYER"
fi

# shellcheck source=/dev/null
source "$RECIPE/install.sh"

step "compiling Python bytecode"
compile_python
tidy

step "packing the image"
if [[ -n ${KEEP_LAYER:-} ]]; then
	tar -C "$ROOT" --numeric-owner -cf "$WORK/layer.tar" .
fi
# gVisor reads neither compressed data nor extended attributes, and cannot map an inlined tail
# straight from the image.
mkfs.erofs -x-1 -E noinline_data -T "$EPOCH" "$WORK/image.erofs" "$ROOT" >/dev/null
