{{- $front := list . "front" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "caisson.metadata" $front | nindent 2 }}
  annotations: {{ toJson .Values.front.serviceAccountAnnotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "caisson.metadata" $front | nindent 2 }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "caisson.metadata" $front | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "caisson.name" . }}-front}
subjects:
  - {kind: ServiceAccount, name: {{ include "caisson.name" . }}-front, namespace: {{ quote .Release.Namespace }}}
---
# An account of their own keeps workers clear of what is granted to the namespace's default one.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "caisson.metadata" (list . "worker") | nindent 2 }}
automountServiceAccountToken: false
