{{- if .Values.volumes.create }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "caisson.metadata" (list . "volumes") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.volumes.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.volumes.size }}}
{{- end }}
