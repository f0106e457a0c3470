{{- define "caisson.frontService" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "caisson.metadata" (list .root .component) | nindent 2 }}
  annotations: {{ toJson .service.annotations }}
spec:
  type: {{ .service.type }}
  {{- with .service.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "caisson.selector" (list .root "front") | nindent 4 }}
  ports:
    - name: {{ .port }}
      port: {{ int .service.port }}
      targetPort: {{ .port }}
{{- end }}

{{- include "caisson.frontService" (dict "root" . "component" "" "port" "api" "service" .Values.api.service) }}
{{- if .Values.ports.service.enabled }}
{{- include "caisson.frontService" (dict "root" . "component" "ports" "port" "ports" "service" .Values.ports.service) }}
{{- end }}
---
# Fronts find workers here. A worker is ready only once a front has enrolled it.
apiVersion: v1
kind: Service
metadata: {{- include "caisson.metadata" (list . "worker") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "caisson.selector" (list . "worker") | nindent 4 }}
  ports:
    - {name: cluster, port: 7767, targetPort: cluster}
    - {name: health, port: 7768, targetPort: health}
