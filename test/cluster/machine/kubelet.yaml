apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: {clientCAFile: /run/cluster/certificate.pem}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
tlsCertFile: /run/cluster/certificate.pem
tlsPrivateKeyFile: /run/cluster/key.pem
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
resolvConf: ""
# Nothing answers there, and nothing in the tests needs a name.
clusterDNS: [127.0.0.1]

# It leaves the machine's own settings as they are.
oomScoreAdj: 0
protectKernelDefaults: true
makeIPTablesUtilChains: false

# A full disk is not the cluster's doing, and the image cannot be pulled again.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100

# A changed ConfigMap reaches a pod within this time.
syncFrequency: 20s
volumeStatsAggPeriod: -1s
crashLoopBackOff: {maxContainerRestartPeriod: 5s}
featureGates: {KubeletCrashLoopBackOffMax: true}
