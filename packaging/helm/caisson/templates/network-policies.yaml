{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $front := list $ "front" }}
{{- $worker := list $ "worker" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "caisson.metadata" (list $ "deny") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "caisson.selector" (list $ "") | nindent 6 }}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "caisson.metadata" $front | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "caisson.selector" $front | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7766}{{ if $.Values.ports.service.enabled }}, {port: 7770}{{ end }}]
      {{- with .apiFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: 7767}]
      from: {{- include "caisson.peer" $worker | nindent 8 }}
  egress:
    - ports: [{port: 7767}]
      to: {{- include "caisson.peer" $worker | nindent 8 }}
    {{- with .dns }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to: {{ toJson . }}
    {{- end }}
    {{- with concat .storageEgress .frontEgress }}{{ toYaml . | nindent 4 }}{{ end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "caisson.metadata" $worker | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "caisson.selector" $worker | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 7767}]
      from: {{- include "caisson.peer" $front | nindent 8 }}
    {{- with .metricsFrom }}
    - ports: [{port: 7768}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    - ports: [{port: 7767}]
      to: {{- include "caisson.peer" $front | nindent 8 }}
    {{- with .dns }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
      to: {{ toJson . }}
    {{- end }}
    {{- if .workerInternet }}
    {{- $v4 := list "10.0.0.0/8" "100.64.0.0/10" "169.254.0.0/16" "172.16.0.0/12" "192.168.0.0/16" }}
    {{- $v6 := list }}
    {{- range .workerExcept }}
    {{- if contains ":" . }}{{ $v6 = append $v6 . }}{{ else }}{{ $v4 = append $v4 . }}{{ end }}
    {{- end }}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $v4 }}}
        - ipBlock: {cidr: "2000::/3"{{ with $v6 }}, except: {{ toJson . }}{{ end }}}
    {{- end }}
    {{- with concat .storageEgress .workerEgress }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
{{- end }}
