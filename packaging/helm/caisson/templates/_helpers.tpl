{{- define "caisson.name" -}}
{{ contains "caisson" .Release.Name | ternary .Release.Name (printf "%s-caisson" .Release.Name) | trunc 48 | trimSuffix "-" }}
{{- end }}

{{/* This and the next four take a list: the root, and a component such as "front". */}}
{{- define "caisson.selector" -}}
app.kubernetes.io/name: caisson
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "caisson.metadata" -}}
name: {{ include "caisson.name" (first .) }}{{ with last . }}-{{ . }}{{ end }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "caisson.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "caisson.peer" -}}
- podSelector:
    matchLabels: {{- include "caisson.selector" . | nindent 6 }}
{{- end }}

{{/* What the roles' pods have in common. */}}
{{- define "caisson.pod" -}}
{{- $root := first . }}
{{- $role := index $root.Values (last .) -}}
serviceAccountName: {{ include "caisson.name" $root }}-{{ last . }}
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
{{- with index $role $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- if not $role.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- include "caisson.selector" $ | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The volumes of both roles, which "caisson.mounts" mounts. */}}
{{- define "caisson.volumes" -}}
{{- $root := first . }}
{{- $role := index $root.Values (last .) -}}
- name: scratch
  {{- $role.scratch | default (dict "emptyDir" dict) | toYaml | nindent 2 }}
- name: policy
  configMap:
    name: {{ $root.Values.existingPolicyConfigMap | default (printf "%s-policy" (include "caisson.name" $root)) | quote }}
- name: cluster-tls
  secret:
    secretName: {{ index $root.Values.clusterTLS (printf "%sSecret" (last .)) | default (printf "%s-%s-tls" (include "caisson.name" $root) (last .)) | quote }}
    defaultMode: 0440
{{- with $role.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "caisson.mounts" -}}
- {name: scratch, mountPath: /var/lib/caisson}
- {name: policy, mountPath: /etc/caisson/policy, readOnly: true}
- {name: cluster-tls, mountPath: /etc/caisson/cluster-tls, readOnly: true}
{{- with .extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* One mount holds both folders, since files are linked and renamed between them. */}}
{{- define "caisson.env" -}}
- {name: CAISSON_DATA, value: /var/lib/caisson/data}
- {name: CAISSON_CACHE, value: /var/lib/caisson/cache}
{{- with .extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* It takes httpGet's port and scheme. Liveness waits a minute, since a worker's restart ends its sandboxes. */}}
{{- define "caisson.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: {{ .port }}, scheme: {{ .scheme }}}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 3
{{- end }}

{{- define "caisson.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}
{{- end }}
{{- end }}

{{- define "caisson.claim" -}}
{{ .Values.volumes.create | ternary (printf "%s-volumes" (include "caisson.name" .)) .Values.volumes.existingClaim }}
{{- end }}

{{/* The pod tier's. It also names what the tier needs beyond any namespace. */}}
{{- define "caisson.podNamespace" -}}
{{ .Values.podTier.namespace | default (printf "%s-%s-pods" .Release.Namespace .Release.Name) | quote }}
{{- end }}
