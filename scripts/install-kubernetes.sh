#!/usr/bin/env bash
# Leaves Kubernetes, etcd, runc, Helm and SeaweedFS in DIR/bin, for the cluster's tests: install-kubernetes.sh DIR
set -euo pipefail
dir=$(realpath -m "$1")
packages=(kubernetes-{client,node,server}"=1.34.3" etcd=3.4.16 runc=1.4.1 kubernetes-helm=4.2.0 seaweedfs=4.18)

missing=()
for program in etcd helm kube-{apiserver,controller-manager,proxy,scheduler} kubectl kubelet runc weed; do
	[[ -x $dir/bin/$program ]] || missing+=("$program")
done
((${#missing[@]})) || exit 0

for installer in micromamba mamba conda; do
	if command -v $installer >/dev/null; then
		echo "Installing Kubernetes, Helm and SeaweedFS from conda-forge into $1"
		exec $installer create --quiet --yes --prefix "$dir" --override-channels --channel conda-forge "${packages[@]}" >/dev/null
	fi
done
echo "$1/bin lacks ${missing[*]}. Put them there, or install micromamba, mamba or conda to fetch them." >&2
exit 1
