#!/usr/bin/env bash
# A Kubernetes of one node, PostgreSQL and S3 storage, in namespaces that have no route out.
#
#   run.sh once COMMAND...     start a cluster, run the command in it, and remove it
#   run.sh up                  start one that stays
#   run.sh enter [COMMAND...]  run a command, or a shell, in it
#   run.sh down                remove it
#
# `make cluster-tools` installs and builds what this needs, where these variables point by default.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
repository=$(realpath "$here/../..")
export CLUSTER_KUBERNETES=${CLUSTER_KUBERNETES:-$repository/.tools/cluster/kubernetes}
export CLUSTER_ADDONS=${CLUSTER_ADDONS:-$repository/.tools/cluster/addons}
export CLUSTER_IMAGE=${CLUSTER_IMAGE:-$repository/.tools/dist/caisson.oci.tar}
export CLUSTER_STATE=${CLUSTER_STATE:-$repository/.tools/cluster/state}
export CAISSON_CACHE=${CAISSON_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/caisson}
state=$CLUSTER_STATE

fail() {
	echo "$*" >&2
	exit 1
}

unified() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

# own_cgroups prints this process's cgroup in each hierarchy.
own_cgroups() {
	local names path
	while IFS=: read -r _ names path; do
		if [[ -n $names ]] || unified; then
			realpath "/sys/fs/cgroup/${names#name=}$path"
		fi
	done </proc/self/cgroup
}

make_cgroups() {
	local own group file
	for own in $(own_cgroups); do
		group=$own/caisson-cluster-$$
		echo "$group" >>"$state/cgroups"
		mkdir "$group"
		if unified; then
			# A cgroup that hands controllers down can hold no process itself.
			echo $$ >"$group/cgroup.procs"
			sed -E 's/(\S+)/+\1/g' "$own/cgroup.controllers" >"$own/cgroup.subtree_control"
			mkdir "$own/caisson-cluster-owner" 2>/dev/null || true
			echo $$ >"$own/caisson-cluster-owner/cgroup.procs"
		elif [[ -e $own/cpuset.cpus ]]; then
			for file in cpuset.cpus cpuset.mems; do
				cat "$own/$file" >"$group/$file"
			done
		fi
	done
}

# join_cgroups [LEAF] moves the calling shell.
join_cgroups() {
	local group
	while read -r group; do
		echo $BASHPID >"$group/${1:-}/cgroup.procs"
	done <"$state/cgroups"
}

# first_process prints the ID of the cluster's first process. Its variable tells it from a later holder of that ID.
first_process() {
	local pid
	pid=$(cat "$state/pid" 2>/dev/null) && grep -sqzxF "CLUSTER_STATE=$state" "/proc/$pid/environ" && echo "$pid"
}

# up LAUNCHER... starts the cluster through a program that decides whether it outlives this script.
up() {
	! first_process >/dev/null || fail "A cluster is up in $state. Enter it, remove it with '$0 down', or set CLUSTER_STATE."
	[[ -x $CLUSTER_KUBERNETES/bin/kubelet && -e $CLUSTER_IMAGE ]] || fail "Run 'make cluster-tools' first."
	down
	mkdir -p "$(dirname "$state")"
	mkdir "$state" || fail "CLUSTER_STATE must name a folder that does not exist yet."
	touch "$state/cgroups"
	trap down EXIT
	make_cgroups
	echo "Starting the cluster; its logs are in $state/log"
	(
		join_cgroups
		exec "$@" unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child "$here/machine/boot.sh"
	) </dev/null >"$state/boot.log" 2>&1 &
	until [[ -e $state/ready ]]; do
		kill -0 $! 2>/dev/null || fail "The cluster did not start: $(cat "$state/boot.log")"
		sleep 0.5
	done
	cat "$state/boot.log"
}

enter() (
	pid=$(first_process) || fail "No cluster is up in $state. Start one with '$0 up'."
	join_cgroups "$(! unified || echo init)"
	exec nsenter --target "$pid" --net --mount --pid --uts --ipc --cgroup env --chdir="$PWD" "$here/machine/with-env.sh" "${@:-bash}"
)

# On cgroup v1 a frozen process does not die, and the first process waits for it.
thaw() {
	local file
	find "$(grep /freezer/ "$state/cgroups")" -name freezer.state | while read -r file; do
		echo THAWED >"$file"
	done
}

down() {
	local pid group tries
	[[ -e $state/cgroups ]] || return 0
	! pid=$(first_process) || kill -KILL "$pid"
	while read -r group; do
		for ((tries = 0; tries < 600; tries++)); do
			[[ -e $group ]] || continue 2
			thaw 2>/dev/null || true
			find "$group" -depth -type d -delete 2>/dev/null || sleep 0.1
		done
		fail "$group is still in use."
	done <"$state/cgroups"
	rm -rf --one-file-system "$state"
}

if ((EUID != 0)); then
	mapfile -t settings < <(env | grep -E '^(CLUSTER_\w+|CAISSON_CACHE|CI|PATH)=')
	exec "$repository/scripts/as-root.sh" env "${settings[@]}" "$0" "$@"
fi
if [[ ${1:-} =~ ^(once|up)$ && -z ${CLUSTER_IN_SCOPE:-} && -d /run/systemd/system ]] && unified; then
	exec systemd-run --scope --quiet --collect --property=Delegate=yes env CLUSTER_IN_SCOPE=1 "$0" "$@"
fi

case ${1:-} in
once)
	up setpriv --pdeathsig KILL
	enter "${@:2}"
	;;
up)
	up setsid
	trap - EXIT
	;;
enter) enter "${@:2}" ;;
down) down ;;
*) fail "usage: $0 once COMMAND... | up | enter [COMMAND...] | down" ;;
esac
