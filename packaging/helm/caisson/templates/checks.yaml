{{- /* What the schema could only refuse in words that do not say what to do. */}}
{{- $problems := list }}
{{- with .Values }}
{{- if not (and .image.repository (or .image.tag .image.digest)) }}
{{- $problems = append $problems "Set image.repository, and image.tag or image.digest, to the image that \"make image\" builds." }}
{{- end }}
{{- if eq (empty .database.url) (empty .database.existingSecret) }}
{{- $problems = append $problems "Set either database.existingSecret or database.url." }}
{{- end }}
{{- if not .storage.url }}
{{- $problems = append $problems "Set storage.url, as in s3://BUCKET/PREFIX?region=REGION." }}
{{- end }}
{{- if or (ne (empty .storage.accessKeyId) (empty .storage.secretAccessKey)) (and .storage.accessKeyId .storage.existingSecret) }}
{{- $problems = append $problems "Set either storage.existingSecret, or both storage.accessKeyId and storage.secretAccessKey." }}
{{- end }}
{{- if ne (empty .clusterTLS.frontSecret) (empty .clusterTLS.workerSecret) }}
{{- $problems = append $problems "Set both clusterTLS.frontSecret and clusterTLS.workerSecret, or neither." }}
{{- end }}
{{- if not (or .api.tlsSecret .insecureHTTP) }}
{{- $problems = append $problems "Set api.tlsSecret, or set insecureHTTP if something in front adds TLS." }}
{{- end }}
{{- if and .ports.service.enabled (not (or .ports.tlsSecret .insecureHTTP)) }}
{{- $problems = append $problems "Set ports.tlsSecret, or set insecureHTTP if something in front adds TLS." }}
{{- end }}
{{- if and .ports.service.enabled (not .ports.domain) }}
{{- $problems = append $problems "ports.service.enabled needs ports.domain." }}
{{- end }}
{{- if and .ports.tlsSecret (not .ports.service.enabled) }}
{{- $problems = append $problems "ports.tlsSecret needs ports.service.enabled." }}
{{- end }}
{{- if and .volumes.create .volumes.existingClaim }}
{{- $problems = append $problems "Set either volumes.existingClaim or volumes.create." }}
{{- end }}
{{- if eq .podTier.namespace $.Release.Namespace }}
{{- $problems = append $problems "podTier.namespace must not be the release's own, whose Secrets a pod could read." }}
{{- end }}
{{- if and .podTier.runtimeClasses (not (include "caisson.podNamespace" $ | regexMatch "^\"[^.]{1,63}\"$")) }}
{{- $problems = append $problems (printf "Set podTier.namespace to a name of at most 63 characters and no dots, which %s is not." (include "caisson.podNamespace" $)) }}
{{- end }}
{{- range $name, $role := pick . "front" "worker" }}
{{- with $scaling := $role.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- $problems = append $problems (printf "%s.autoscaling.minReplicas is above its maxReplicas." $name) }}
{{- end }}
{{- if not (or .cpuPercent .memoryPercent .sandboxesPerWorker) }}
{{- $problems = append $problems (printf "%s.autoscaling needs a target, such as cpuPercent." $name) }}
{{- end }}
{{- range list "cpu" "memory" }}
{{- if and (get $scaling (printf "%sPercent" .)) (not (dig "resources" "requests" . "" $role)) }}
{{- $problems = append $problems (printf "%s.autoscaling.%sPercent needs %s.resources.requests.%s." $name . $name .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if $problems }}
{{- fail (printf "\n- %s" (join "\n- " $problems)) }}
{{- end }}
