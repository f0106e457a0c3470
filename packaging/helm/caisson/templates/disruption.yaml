{{- range $role := list "front" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "caisson.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: {{ toJson (index $.Values $role).maxUnavailable }}
  # A worker that is not ready may still have sandboxes.
  unhealthyPodEvictionPolicy: {{ eq $role "front" | ternary "AlwaysAllow" "IfHealthyBudget" }}
  selector:
    matchLabels: {{- include "caisson.selector" (list $ $role) | nindent 6 }}
{{- end }}
