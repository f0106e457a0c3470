#!/bin/bash
# Downloads Debian's cloud kernel as kernel.deb into the working folder: fetch-kernel.sh SUITE
#
# apt uses the host's mirrors and proxies, with lists of its own, and checks the package against
# the keys in ./keys.asc.
set -euo pipefail
suite=$1

# mirror LABEL prints where the host gets that Debian archive, or nothing.
mirror() {
	# shellcheck disable=SC2016 # apt expands the format
	apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1" | sed -n 1p
}
main=${CAISSON_DEBIAN_MIRROR:-$(mirror Debian)}
security=${CAISSON_DEBIAN_SECURITY_MIRROR:-$(mirror Debian-Security)}

mkdir -p lists/partial cache/archives/partial none
trust="[arch=amd64 target=Packages signed-by=$PWD/keys.asc]"
cat >sources.list <<END
deb $trust ${main:-http://deb.debian.org/debian} $suite main
deb $trust ${security:-http://deb.debian.org/debian-security} $suite-security main
END
# This is read after the host's settings, whose hooks are for the host's own lists.
cat >apt.conf <<END
#clear APT::Update;
#clear APT::Default-Release;
Dir::Etc { sourcelist "$PWD/sources.list"; sourceparts "$PWD/none"; preferences "$PWD/absent"; preferencesparts "$PWD/none"; };
Dir::State { lists "$PWD/lists"; status "/dev/null"; };
Dir::Cache "$PWD/cache";
Dir::Cache::pkgcache "pkgcache.bin";
Acquire::GzipIndexes "false";
Acquire::AllowInsecureRepositories "false";
APT::Get::AllowUnauthenticated "false";
APT::Sandbox::User "$(id -un)";
END

apt-get -qq -c apt.conf --error-on=any update
package=$(apt-cache -c apt.conf depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: \(linux-image-.*\)/\1/p')
apt-get -qq -c apt.conf download "$package"
mv linux-image-*.deb kernel.deb
