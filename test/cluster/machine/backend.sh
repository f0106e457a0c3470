#!/usr/bin/env bash
# Inside the cluster, as cluster-backend: start|stop|kill database|storage. Each returns when it is done.
set -euo pipefail
postgres=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
export PGDATA=/var/lib/database
storage=/var/lib/storage
cd /

as_nobody() { nsenter --net=/run/netns/backend setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }

start_database() {
	if [[ ! -e $PGDATA ]]; then
		install -d -o 65534 -m 700 $PGDATA
		install -o 65534 /dev/null /var/log/database.log
		install -o 65534 <(echo "$PGPASSWORD") /run/cluster/password
		as_nobody "$postgres/initdb" --no-sync --no-locale --encoding=UTF8 --auth=scram-sha-256 \
			--username="$PGUSER" --pwfile=/run/cluster/password >/dev/null
		echo "host all all 10.0.0.0/8 scram-sha-256" >>$PGDATA/pg_hba.conf
	fi
	as_nobody "$postgres/pg_ctl" start --silent --timeout=300 --log=/var/log/database.log \
		--options="-c listen_addresses=$PGHOST -c port=$PGPORT -c unix_socket_directories= -c fsync=on -c max_connections=300"
}

stop_database() { as_nobody "$postgres/pg_ctl" stop --silent --mode=fast; }

# As in a crash, nothing is flushed, and the next start replays the log.
kill_database() { as_nobody "$postgres/pg_ctl" stop --silent --mode=immediate; }

s3() {
	curl --silent --fail --max-time 20 --output /dev/null --aws-sigv4 aws:amz:us-east-1:s3 \
		--user "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" --header 'X-Amz-Content-Sha256: UNSIGNED-PAYLOAD' "$@"
}

start_storage() {
	mkdir -p $storage
	cat >/run/cluster/s3.json <<-JSON
		{"identities": [{"name": "caisson", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
		"credentials": [{"accessKey": "$AWS_ACCESS_KEY_ID", "secretKey": "$AWS_SECRET_ACCESS_KEY"}]}]}
	JSON
	# With its default sequencer, SeaweedFS gives out old IDs again after a kill, and so loses objects.
	export WEED_MASTER_SEQUENCER_TYPE=snowflake WEED_MASTER_SEQUENCER_SEQUENCER_SNOWFLAKE_ID=1
	# Only the S3 port, which asks for a signature, can be reached from elsewhere.
	# Its parts find each other by sockets in /tmp, which another cluster's would replace. The program itself may be there.
	setsid nsenter --net=/run/netns/backend unshare --mount sh -c 'mount -t tmpfs tmpfs /tmp && exec /proc/self/fd/3 "$@"' weed \
		3<"$(command -v weed)" -logtostderr server -dir=$storage -ip=127.0.0.1 -ip.bind=127.0.0.1 \
		-master.telemetry=false -master.volumeSizeLimitMB=2048 -volume.max=64 -volume.preStopSeconds=0 \
		-filer.localSocket=/run/cluster/filer.sock -s3.localSocket=/run/cluster/s3.sock \
		-s3 -s3.ip.bind="$CLUSTER_BACKEND" -s3.port="${CLUSTER_S3##*:}" -s3.port.iceberg=0 -s3.config=/run/cluster/s3.json \
		</dev/null >>/var/log/storage.log 2>&1 &
	echo $! >/run/cluster/storage.pid
	until s3 --head "$CLUSTER_S3/caisson" && s3 --upload-file "$0" "$CLUSTER_S3/caisson/probe"; do
		if ((SECONDS > 300)) || ! kill -0 $!; then
			tail /var/log/storage.log >&2
			exit 1
		fi
		s3 --request PUT "$CLUSTER_S3/caisson" || sleep 0.5
	done
}

end_storage() {
	local pid
	pid=$(</run/cluster/storage.pid)
	kill "-$1" "$pid"
	tail --pid="$pid" --sleep-interval=0.1 --follow /dev/null
}

stop_storage() { end_storage TERM; }
kill_storage() { end_storage KILL; }

if [[ ! $* =~ ^(start|stop|kill)\ (database|storage)$ ]]; then
	echo "usage: cluster-backend start|stop|kill database|storage" >&2
	exit 2
fi
"$1_$2"
