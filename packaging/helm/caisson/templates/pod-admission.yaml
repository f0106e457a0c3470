{{- if .Values.podTier.runtimeClasses }}
{{- $namespace := include "caisson.podNamespace" . }}
# The right to make a pod is otherwise the right to any node. This lets a front make only a launcher's.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $namespace }}}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - {name: pod, expression: object.spec}
    - {name: container, expression: "object.spec.containers[0]"}
    - {name: security, expression: "object.spec.containers[0].securityContext"}
  validations:
    - message: a sandbox's RuntimeClass must be one of podTier.runtimeClasses in the chart's values
      expression: {{ printf "variables.pod.?runtimeClassName.orValue('') in %s" (toJson .Values.podTier.runtimeClasses) | toJson }}
    # Any tag, since the fronts of two releases run side by side in an upgrade.
    - message: a sandbox's pod runs Caisson's launcher, and nothing else
      expression: >-
        size(variables.pod.containers) == 1 && !has(variables.pod.initContainers) &&
        variables.container.image.startsWith({{ toJson .Values.image.repository }}) &&
        variables.container.image.substring({{ len .Values.image.repository }}).matches('^[:@][^/]+$') &&
        variables.container.?command.orValue([]) == ['/usr/lib/caisson/bin/caisson-pod'] && !has(variables.container.args) &&
        !has(variables.container.lifecycle) && !has(variables.container.startupProbe) &&
        !has(variables.container.livenessProbe) && !has(variables.container.readinessProbe) &&
        variables.container.terminationMessagePath == '/dev/termination-log'
    - message: a sandbox's pod has no volume, token or Secret
      expression: >-
        !has(variables.pod.volumes) && !has(variables.pod.resourceClaims) && !has(variables.container.envFrom) &&
        variables.container.?env.orValue([]).all(v, !has(v.valueFrom) && v.name.startsWith('CAISSON_')) &&
        variables.pod.serviceAccountName == 'sandbox' && !variables.pod.enableServiceLinks
    - message: a sandbox's pod shares nothing with its node, and goes through the scheduler
      expression: >-
        !variables.pod.?hostNetwork.orValue(false) && !variables.pod.?hostPID.orValue(false) && !variables.pod.?hostIPC.orValue(false) &&
        !has(variables.container.ports) && !has(variables.pod.nodeName) && !variables.pod.?securityContext.?sysctls.hasValue()
    - message: a sandbox's pod is not privileged, and has only the launcher's capabilities
      expression: >-
        !variables.security.?privileged.orValue(false) && variables.security.capabilities.drop == ['ALL'] &&
        variables.security.capabilities.add.all(c, c in ['SYS_ADMIN', 'NET_ADMIN', 'MKNOD', 'CHOWN', 'SETUID', 'SETGID'])
    - message: a sandbox's pod does not configure its runtime
      expression: >-
        object.metadata.?annotations.orValue({}).all(name, !name.startsWith('io.katacontainers.') && !name.startsWith('dev.gvisor.flag.'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $namespace }}}
spec:
  policyName: {{ $namespace }}
  validationActions: [Deny]
  matchResources:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ $namespace }}}}
{{- end }}
