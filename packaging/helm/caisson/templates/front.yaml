{{- $name := include "caisson.name" . }}
{{- $role := list . "front" }}
{{- $front := .Values.front }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "caisson.metadata" $role | nindent 2 }}
spec:
  {{- if not $front.autoscaling.enabled }}
  replicas: {{ int $front.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "caisson.selector" $role | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "caisson.selector" $role | nindent 8 }}
        {{- with $front.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/credentials: {{ list .Values.database .Values.storage | toJson | sha256sum | quote }}
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: scratch
        {{- with $front.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "caisson.pod" $role | nindent 6 }}
      # After it has lingered, a front gives open calls 25 seconds.
      terminationGracePeriodSeconds: {{ add $front.lingerSeconds 40 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: front
          image: {{ include "caisson.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - cluster
            - front
            - --listen=0.0.0.0:7766
            - --policy=/etc/caisson/policy/policy.yaml
            - --keys=/etc/caisson/keys
            - --cluster-listen=0.0.0.0:7767
            - --cluster-tls=/etc/caisson/cluster-tls
            - --advertise=[$(POD_IP)]:7767
            - --worker-service={{ $name }}-worker
            - --linger={{ int $front.lingerSeconds }}s
            {{- if .Values.api.tlsSecret }}
            - --tls-cert=/etc/caisson/api-tls/tls.crt
            - --tls-key=/etc/caisson/api-tls/tls.key
            {{- end }}
            {{- if or (not .Values.api.tlsSecret) (and .Values.ports.service.enabled (not .Values.ports.tlsSecret)) }}
            - --insecure-http
            {{- end }}
            {{- with .Values.ports }}
            {{- with .domain }}
            - {{ printf "--ports-domain=%s" . | quote }}
            {{- end }}
            {{- if .requireToken }}
            - --ports-require-token
            {{- end }}
            {{- if .service.enabled }}
            - --ports-listen=0.0.0.0:7770
            {{- end }}
            {{- if .tlsSecret }}
            - --ports-cert=/etc/caisson/ports-tls/tls.crt
            - --ports-key=/etc/caisson/ports-tls/tls.key
            {{- end }}
            {{- end }}
            {{- if .Values.podTier.runtimeClasses }}
            - --pod-namespace
            - {{ include "caisson.podNamespace" . }}
            - {{ printf "--pod-image=%s" (include "caisson.image" .) | quote }}
            {{- end }}
            {{- with $front.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: CAISSON_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.database.existingSecret | default (printf "%s-database" $name) | quote }}
                  key: {{ quote .Values.database.key }}
            - name: CAISSON_STORAGE_URL
              value: {{ quote .Values.storage.url }}
            {{- if or .Values.storage.existingSecret .Values.storage.accessKeyId }}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef:
                  name: {{ $.Values.storage.existingSecret | default (printf "%s-storage" $name) | quote }}
                  key: {{ . }}
            {{- end }}
            {{- end }}
            - {name: TMPDIR, value: /var/lib/caisson}
            {{- include "caisson.env" $front | nindent 12 }}
          ports:
            - {name: api, containerPort: 7766}
            - {name: cluster, containerPort: 7767}
            {{- if .Values.ports.service.enabled }}
            - {name: ports, containerPort: 7770}
            {{- end }}
          {{- include "caisson.probes" (dict "port" "api" "scheme" (empty .Values.api.tlsSecret | ternary "HTTP" "HTTPS")) | nindent 10 }}
          resources: {{ toJson $front.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- include "caisson.mounts" $front | nindent 12 }}
            - {name: keys, mountPath: /etc/caisson/keys, readOnly: true}
            {{- range $listener, $settings := pick .Values "api" "ports" }}
            {{- if $settings.tlsSecret }}
            - {name: {{ $listener }}-tls, mountPath: /etc/caisson/{{ $listener }}-tls, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- include "caisson.volumes" $role | nindent 8 }}
        - name: keys
          secret:
            secretName: {{ .Values.keys.existingSecret | default (printf "%s-keys" $name) | quote }}
            defaultMode: 0440
        {{- range $listener, $settings := pick .Values "api" "ports" }}
        {{- with $settings.tlsSecret }}
        - name: {{ $listener }}-tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
        {{- end }}
        {{- end }}
