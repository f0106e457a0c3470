#!/usr/bin/env bash
# The first process of the cluster's namespaces. When it ends, so does all that is in them.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
if (($$ != 1)); then
	echo "$0 changes mounts and networks, and is only for run.sh to start" >&2
	exit 1
fi
[[ -n ${CLUSTER_NODE:-} && ${1:-} == with-env ]] || exec "$here/with-env.sh" "$0" with-env
pods=10.88.0.0/16 services=10.96.0.0/16
key=/run/cluster/key.pem certificate=/run/cluster/certificate.pem

mount_file_systems() {
	local folder setting
	mount -t proc proc /proc
	mount -t sysfs sysfs /sys
	for folder in /run /dev/shm /usr/libexec; do
		mount -t tmpfs tmpfs $folder
	done
	for folder in lib log; do
		mkdir -m 755 "$CLUSTER_STATE/$folder"
		mount --bind "$CLUSTER_STATE/$folder" /var/$folder
	done
	mkdir -p /run/cluster/{bin,cni}
	# The kubelet insists on these values, which belong to the whole machine. It is shown stand-ins.
	for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
		kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
		echo "${setting#*=}" >"/run/cluster/${setting##*/}"
		mount --bind "/run/cluster/${setting##*/}" "/proc/sys/${setting%=*}"
	done
	mount --make-rshared /
}

# mount_cgroups shows only the part of each hierarchy that is the cluster's.
mount_cgroups() {
	local names name
	if ! grep -qv '^0::' /proc/self/cgroup; then
		mount -t cgroup2 cgroup2 /sys/fs/cgroup
		mkdir /sys/fs/cgroup/init
		# The kubelet cannot hand controllers down while a process is at the top.
		while read -r _ </sys/fs/cgroup/cgroup.procs; do
			echo 1 >/sys/fs/cgroup/init/cgroup.procs
			sleep 0.1
		done
		return
	fi
	mount -t tmpfs tmpfs /sys/fs/cgroup
	cut -d: -f2 /proc/self/cgroup | grep . | while read -r names; do
		mkdir "/sys/fs/cgroup/${names#name=}"
		mount -t cgroup -o "${names/#name=/none,name=}" cgroup "/sys/fs/cgroup/${names#name=}"
		[[ $names != *,* ]] || for name in ${names//,/ }; do
			ln -s "$names" "/sys/fs/cgroup/$name"
		done
	done
}

link_programs() {
	local program
	for program in etcd helm kube-{apiserver,controller-manager,proxy,scheduler} kubectl kubelet runc weed; do
		ln -s "$CLUSTER_KUBERNETES/bin/$program" /run/cluster/bin
	done
	ln -s "$CLUSTER_ADDONS/kube-network-policies" /run/cluster/bin
	ln -s "$here/backend.sh" /run/cluster/bin/cluster-backend
	ln -s "$here/image.py" /run/cluster/bin/cluster-image
}

make_network() {
	hostname node
	ip netns add backend
	ip -batch - <<-IP
		link set lo up
		link add backend type veth peer name node netns backend
		address add $CLUSTER_NODE/24 dev backend
		link set backend up
		route add $services dev backend
	IP
	ip -netns backend -batch - <<-IP
		link set lo up
		address add $CLUSTER_BACKEND/24 dev node
		link set node up
		route add $pods via $CLUSTER_NODE
	IP
	echo 1 >/proc/sys/net/ipv4/ip_forward
	# Without a bridge, every packet between pods is routed, and so meets the policies.
	cat >/run/cluster/cni/pods.conflist <<-JSON
		{"cniVersion": "0.4.0", "name": "pods", "plugins": [
		{"type": "ptp", "ipam": {"type": "host-local", "subnet": "$pods", "routes": [{"dst": "0.0.0.0/0"}]}}]}
	JSON
}

# The parts of Kubernetes share one certificate, which is its own authority. Pods get tokens, under RBAC.
make_credentials() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 -keyout $key -out $certificate \
		-subj /O=system:masters/CN=cluster -addext "subjectAltName=IP:$CLUSTER_BACKEND,IP:${services%0/*}1" 2>/dev/null
	install -m 600 /dev/stdin "$KUBECONFIG" <<-YAML
		{apiVersion: v1, kind: Config, current-context: test,
		contexts: [{name: test, context: {cluster: test, user: test}}],
		clusters: [{name: test, cluster: {server: "https://$CLUSTER_BACKEND:6443", certificate-authority: $certificate}}],
		users: [{name: test, user: {client-certificate: $certificate, client-key: $key}}]}
	YAML
}

# daemon NAME COMMAND...
daemon() { { "${@:2}" >"/var/log/$1.log" 2>&1 || touch "/run/cluster/$1.failed"; } & }

# await NAME COMMAND... repeats the command until it succeeds, or shows that daemon's log and gives up.
await() {
	until "${@:2}" >/dev/null 2>&1; do
		if [[ -e /run/cluster/$1.failed ]] || ((SECONDS > 900)); then
			echo "$1 did not become ready:" && tail -n 20 "/var/log/$1.log"
			exit 1
		fi
		sleep 1
	done
}

start_api_server() {
	daemon etcd nsenter --net=/run/netns/backend etcd --data-dir=/run/cluster/etcd --heartbeat-interval=500 --election-timeout=2500 \
		--listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
		--listen-peer-urls=http://127.0.0.1:2380
	daemon kube-apiserver nsenter --net=/run/netns/backend kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
		--advertise-address="$CLUSTER_BACKEND" --service-cluster-ip-range=$services --allow-privileged --authorization-mode=RBAC \
		--tls-cert-file=$certificate --tls-private-key-file=$key --client-ca-file=$certificate \
		--kubelet-client-certificate=$certificate --kubelet-client-key=$key --kubelet-preferred-address-types=InternalIP \
		--service-account-issuer=https://cluster.test --service-account-key-file=$certificate \
		--service-account-signing-key-file=$key \
		--disable-admission-plugins=TaintNodesByCondition --enable-priority-and-fairness=false --watch-cache=false --profiling=false
	await kube-apiserver curl --fail --cacert $certificate "https://$CLUSTER_BACKEND:6443/readyz"
}

start_controllers() {
	local controllers=deployment,replicaset,endpointslice,disruption,horizontalpodautoscaling,garbagecollector,namespace
	controllers+=,serviceaccount,root-ca-cert-publisher,resourcequota,persistentvolume-binder,pvc-protection,pv-protection
	daemon kube-controller-manager kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0 \
		--controllers=$controllers --root-ca-file=$certificate
	daemon kube-scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
}

start_containerd() {
	daemon containerd containerd --config="$here/containerd.toml"
	await containerd ctr version
	cluster-image import "$CLUSTER_IMAGE"
}

start_node() {
	daemon kubelet kubelet --kubeconfig="$KUBECONFIG" --config="$here/kubelet.yaml" --node-ip="$CLUSTER_NODE" --housekeeping-interval=1m
	await kubelet kubectl wait --for=condition=Ready node/node
	daemon kube-proxy kube-proxy --kubeconfig="$KUBECONFIG" --proxy-mode=iptables --cluster-cidr=$pods \
		--conntrack-max-per-core=0 --oom-score-adj=0 --iptables-sync-period=5m --iptables-min-sync-period=0
	kubectl apply --validate=false --filename="$here/objects.yaml" >/dev/null
}

# It runs beside the kubelet, but looks for its credentials where a pod has them.
start_network_policies() {
	local account=/run/secrets/kubernetes.io/serviceaccount
	mkdir -p $account
	cp $certificate $account/ca.crt
	kubectl --namespace=kube-system create token network-policies --duration=720h >$account/token
	daemon kube-network-policies env KUBERNETES_SERVICE_HOST="$CLUSTER_BACKEND" KUBERNETES_SERVICE_PORT=6443 \
		kube-network-policies --metrics-bind-address=127.0.0.1:9080 --netfilter-bug-1766-fix=false --nfqueue-id=100
	await kube-network-policies grep -w 100 /proc/net/netfilter/nfnetlink_queue
	# Its own rule needs nftables' queue, which some kernels lack. This one hands it every new connection.
	iptables --wait --table mangle --append FORWARD --match conntrack --ctstate NEW --jump NFQUEUE --queue-num 100
}

# Until /proc is mounted again, it has this process under its ID outside.
read -r pid _ </proc/self/stat
echo "$pid" >"$CLUSTER_STATE/pid"
mount_file_systems
mount_cgroups
link_programs
make_network
make_credentials
cluster-backend start database
cluster-backend start storage &
storage=$!
start_containerd &
containerd=$!
start_api_server
start_controllers
wait $containerd
start_node
start_network_policies
wait $storage
echo "The cluster was ready after $SECONDS s"
touch "$CLUSTER_STATE/ready"
# While it waits, the shell reaps every orphan.
sleep infinity
