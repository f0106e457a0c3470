# shellcheck shell=bash
# The code interpreter: base with IPython and the data libraries. Sourced by build.sh.

# The host's pip downloads, so its mirror, proxy and CA settings apply and never enter the image.
download_wheels() {
	local machine version glibc minor platforms
	machine=$(uname -m)
	version=$(inside python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
	glibc=$(inside getconf GNU_LIBC_VERSION)
	platforms=("--platform=manylinux2014_$machine")
	for ((minor = 17; minor <= ${glibc##*.}; minor++)); do
		platforms+=("--platform=manylinux_2_${minor}_$machine")
	done
	python3 -m pip download --require-hashes --no-deps --only-binary=:all: --progress-bar=off \
		--python-version="$version" "${platforms[@]}" \
		--requirement="$RECIPE/requirements.txt" --dest="$ROOT/tmp/wheels"
}

install_wheels() {
	cp "$RECIPE/requirements.txt" "$ROOT/tmp"
	inside pip install --require-hashes --no-index --no-compile --find-links=/tmp/wheels \
		--requirement=/tmp/requirements.txt
}

# Their own test suites are the largest part of these libraries that a sandbox has no use for.
remove_test_suites() {
	find "$ROOT"/usr/local/lib/python3*/dist-packages/{matplotlib,pandas,pyarrow,scipy,sklearn} \
		-type d -name tests -prune -exec rm -r {} +
}

# matplotlib reads its list of fonts only from a directory that it can write to, and otherwise spends
# seconds making a new one. One changed line lets every user start from a list in the image.
prebuild_font_list() {
	local source
	source=$(echo "$ROOT"/usr/local/lib/python3*/dist-packages/matplotlib/font_manager.py)
	inside env MPLCONFIGDIR=/tmp/matplotlib python3 -B -c 'import matplotlib.font_manager'
	cp "$ROOT"/tmp/matplotlib/fontlist-*.json "${source%/*}/mpl-data"
	sed -i 's/json_load(fm_path)/json_load(fm_path if fm_path.exists() else Path(mpl.get_data_path(), fm_path.name))/' "$source"
	inside env MPLCONFIGDIR=/tmp/empty python3 -B -c 'import matplotlib.font_manager'
	if compgen -G "$ROOT/tmp/empty/fontlist-*"; then
		echo "this release of matplotlib ignores the prebuilt font list" >&2
		return 1
	fi
}

step "downloading Python packages"
download_wheels
step "installing Python packages"
install_wheels
remove_test_suites
prebuild_font_list
