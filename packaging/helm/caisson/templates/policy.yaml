{{- if not .Values.existingPolicyConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "caisson.metadata" (list . "policy") | nindent 2 }}
data:
  policy.yaml: {{ toJson .Values.policy }}
{{- end }}
