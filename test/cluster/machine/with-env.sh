#!/usr/bin/env bash
# Runs a command with the cluster's programs, addresses and credentials.
set -euo pipefail
export PATH=/run/cluster/bin:$PATH:/usr/sbin:/sbin
export KUBECONFIG=/run/cluster/kubeconfig KUBECACHEDIR=/run/cluster/kubectl
export HELM_CACHE_HOME=/run/cluster/helm HELM_CONFIG_HOME=/run/cluster/helm HELM_DATA_HOME=/run/cluster/helm
export CONTAINERD_ADDRESS=/run/containerd/containerd.sock CONTAINERD_NAMESPACE=k8s.io
export PYTHONDONTWRITEBYTECODE=1
unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY AWS_PROFILE AWS_SESSION_TOKEN

# The API server, the database and the storage are on a host beside the node, since
# network policies do not apply between a pod and its own node.
export CLUSTER_NODE=10.77.0.1 CLUSTER_BACKEND=10.77.0.2
export PGHOST=$CLUSTER_BACKEND PGPORT=5432 PGUSER=caisson PGPASSWORD=password-of-the-test
export CLUSTER_S3=http://$CLUSTER_BACKEND:8333 AWS_ACCESS_KEY_ID=caisson AWS_SECRET_ACCESS_KEY=secret-of-the-test
exec "$@"
