{{- $role := list . "worker" }}
{{- $worker := .Values.worker }}
{{- $claim := include "caisson.claim" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "caisson.metadata" $role | nindent 2 }}
spec:
  {{- if not $worker.autoscaling.enabled }}
  replicas: {{ int $worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "caisson.selector" $role | nindent 6 }}
  # A worker drains only once its successor is ready for the sandboxes.
  strategy:
    rollingUpdate: {maxSurge: {{ toJson $worker.maxSurge }}, maxUnavailable: 0}
  progressDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        {{- include "caisson.selector" $role | nindent 8 }}
        {{- with $worker.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: scratch
        {{- with $worker.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "caisson.pod" $role | nindent 6 }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $worker.drainSeconds $worker.saveSeconds }}
      containers:
        - name: worker
          image: {{ include "caisson.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - cluster
            - worker
            - --policy=/etc/caisson/policy/policy.yaml
            - --cluster-listen=0.0.0.0:7767
            - --cluster-tls=/etc/caisson/cluster-tls
            - --health-listen=0.0.0.0:7768
            - --pool={{ int $worker.pool }}
            {{- with $worker.maxSandboxes }}
            - --max-sandboxes={{ int . }}
            {{- end }}
            - --queue-timeout={{ int $worker.queueTimeoutSeconds }}s
            - --drain-timeout={{ int $worker.drainSeconds }}s
            {{- if $claim }}
            - --volumes=/var/lib/caisson/data/volumes
            {{- end }}
            {{- with $worker.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env: {{- include "caisson.env" $worker | nindent 12 }}
          ports:
            - {name: cluster, containerPort: 7767}
            - {name: health, containerPort: 7768}
          {{- include "caisson.probes" (dict "port" "health" "scheme" "HTTP") | nindent 10 }}
          resources: {{ toJson $worker.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          # It makes namespaces, and cgroups below its container's.
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            {{- include "caisson.mounts" $worker | nindent 12 }}
            {{- if $claim }}
            - {name: volumes, mountPath: /var/lib/caisson/data/volumes}
            {{- end }}
      volumes:
        {{- include "caisson.volumes" $role | nindent 8 }}
        {{- if $claim }}
        - name: volumes
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
        {{- end }}
