{{- range $role := list "front" "worker" }}
{{- with $scaling := (index $.Values $role).autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "caisson.metadata" (list $ $role) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "caisson.name" $ }}-{{ $role }}}
  minReplicas: {{ int .minReplicas }}
  maxReplicas: {{ int .maxReplicas }}
  metrics:
    {{- range $resource := list "cpu" "memory" }}
    {{- with get $scaling (printf "%sPercent" $resource) }}
    - type: ContainerResource
      containerResource:
        name: {{ $resource }}
        container: {{ $role }}
        target: {type: Utilization, averageUtilization: {{ int . }}}
    {{- end }}
    {{- end }}
    {{- with .sandboxesPerWorker }}
    - type: Pods
      pods:
        metric: {name: caisson_sandboxes_running}
        target: {type: AverageValue, averageValue: {{ int . | quote }}}
    {{- end }}
  {{- with .scaleDownSeconds }}
  # Each worker that goes has its sandboxes moved.
  behavior:
    scaleDown:
      stabilizationWindowSeconds: {{ int . }}
      policies:
        - {type: Pods, value: 1, periodSeconds: {{ int . }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
