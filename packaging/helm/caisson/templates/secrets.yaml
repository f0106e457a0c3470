{{- $name := include "caisson.name" . }}

{{- /* Immutable, so that a tool which renders the chart blind fails to replace them, and nothing is lost. */}}
{{- define "caisson.keptSecret" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "caisson.metadata" (list .root .component) | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
immutable: true
data: {{- toYaml .data | nindent 2 }}
{{- end }}

{{- if not .Values.keys.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (printf "%s-keys" $name)).data }}
{{- if not $data }}
{{- $data = dict "root" (randBytes 32 | sha256sum | b64enc) }}
{{- range list "admin" "agent" }}
{{- $_ := set $data . (randBytes 32 | sha256sum | printf "e2b_%.40s" | b64enc) }}
{{- end }}
{{- end }}
{{- include "caisson.keptSecret" (dict "root" . "component" "keys" "data" $data) }}
{{- end }}

{{- if not .Values.clusterTLS.frontSecret }}
{{- $kept := dict }}
{{- range $role := list "front" "worker" }}
{{- with (lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s-tls" $name $role)).data }}
{{- $_ := set $kept $role . }}
{{- end }}
{{- end }}
{{- if eq (len $kept) 1 }}
{{- fail (printf "Only one of the Secrets %s-front-tls and %s-worker-tls is left. Delete it too, and both are made anew." $name $name) }}
{{- else if not $kept }}
{{- /* The CA's key is kept nowhere, so it can sign nothing else. */}}
{{- $days := int .Values.clusterTLS.days }}
{{- $ca := genCAWithKey "Caisson cluster" $days (genPrivateKey "ecdsa") }}
{{- range $role := list "front" "worker" }}
{{- $host := printf "%s.caisson.internal" $role }}
{{- $leaf := genSignedCertWithKey $host nil (list $host) $days $ca (genPrivateKey "ecdsa") }}
{{- $_ := set $kept $role (dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key)) }}
{{- end }}
{{- end }}
{{- range $role, $data := $kept }}
{{- include "caisson.keptSecret" (dict "root" $ "component" (printf "%s-tls" $role) "data" $data) }}
{{- end }}
{{- end }}

{{- with .Values.database.url }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "caisson.metadata" (list $ "database") | nindent 2 }}
data:
  {{ quote $.Values.database.key }}: {{ b64enc . }}
{{- end }}

{{- with .Values.storage.accessKeyId }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "caisson.metadata" (list $ "storage") | nindent 2 }}
data:
  AWS_ACCESS_KEY_ID: {{ b64enc . }}
  AWS_SECRET_ACCESS_KEY: {{ b64enc $.Values.storage.secretAccessKey }}
{{- end }}
