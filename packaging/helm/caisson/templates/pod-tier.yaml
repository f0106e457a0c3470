{{- if .Values.podTier.runtimeClasses }}
{{- $namespace := include "caisson.podNamespace" . }}
{{- $front := printf "%s-front" (include "caisson.name" .) }}
{{- $pods := list . "pods" }}
# The fronts may make pods here, so it must hold nothing else.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "caisson.selector" $pods | nindent 4 }}
    # No lower level allows the launcher's capabilities. The admission policy is far narrower.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: sandbox, namespace: {{ $namespace }}}
automountServiceAccountToken: false
imagePullSecrets:
  {{- range .Values.podTier.pullSecrets }}
  - name: {{ quote . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: front, namespace: {{ $namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: front, namespace: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: front}
subjects:
  - {kind: ServiceAccount, name: {{ $front }}, namespace: {{ quote .Release.Namespace }}}
---
# To check tiers.pod.own_kernel, by the boot ID of a pod's node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $namespace }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $namespace }}}
subjects:
  - {kind: ServiceAccount, name: {{ $front }}, namespace: {{ quote .Release.Namespace }}}
---
# A pod takes its worker's connections, and makes none.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sandboxes, namespace: {{ $namespace }}}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7769}]
      from:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}}
          podSelector:
            matchLabels: {{- include "caisson.selector" (list . "worker") | nindent 14 }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "caisson.metadata" $pods | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "caisson.selector" (list . "worker") | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 7769}]
      to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ $namespace }}}}}]
{{- end }}
{{- with .Values.podTier.quota }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: sandboxes, namespace: {{ $namespace }}}
spec:
  hard: {{ toJson . }}
{{- end }}
{{- end }}
