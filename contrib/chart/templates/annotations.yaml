{{- if .Values.annotationWarnings }}
{{- if not (include "reapshim.hasPolicies" .) }}{{ fail "annotationWarnings needs Kubernetes 1.30 or later" }}{{ end }}
# It only warns: whatever goes wrong here, the object is admitted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-annotations
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, daemonsets, statefulsets, replicasets]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
  variables:
    - name: pod
      expression: >-
        request.kind.kind == 'Pod' ? dyn(object) :
        request.kind.kind == 'CronJob' ? dyn(object).spec.jobTemplate.spec.template : dyn(object).spec.template
    - name: annotations
      expression: variables.pod.?metadata.?annotations.orValue({})
    # Ours, and those that look as if they were meant to be.
    - name: meant
      expression: variables.annotations.filter(k, k.matches('^(?i)reapshim([./_-]|$)'))
    - name: misspelt
      expression: variables.meant.filter(k, !k.matches('^reapshim/(init|signals|collect|grace|max-zombies)([.].+)?$'))
    - name: known
      expression: variables.meant.filter(k, !(k in variables.misspelt))
    - name: containers
      expression: >-
        (variables.pod.spec.containers + variables.pod.spec.?initContainers.orValue([]) +
        variables.pod.spec.?ephemeralContainers.orValue([])).map(c, c.name)
    - name: strays
      expression: variables.known.filter(k, k.contains('.') && !(k.split('.', 2)[1] in variables.containers))
    # A copy that was made for the pod's template is harmless.
    - name: misplaced
      expression: >-
        object.metadata.?annotations.orValue({}).filter(k, k.startsWith('reapshim/') && !(k in variables.annotations))
    {{- $rules := dict
      "init" (list "V in ['auto', 'always', 'never']" "auto, always or never")
      "signals" (list "V in ['pid1', 'all']" "pid1 or all")
      "collect" (list "V in ['auto', 'bounded', 'eager', 'off']" "auto, bounded, eager or off")
      "grace" (list "V.matches('^[+]?(([0-9]{1,9}([.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h))+$') && duration(V) >= duration('1s') && duration(V) <= duration('8760h')" "a duration from 1s to 8760h, such as 30s")
      "max-zombies" (list "V.matches('^[+]?[0-9]{1,18}$') && int(V) <= 4194304" "a whole number from 0 to 4194304") }}
    {{- range $key, $rule := $rules }}
    - name: bad_{{ $key | replace "-" "_" }}
      expression: >-
        variables.known.filter(k, k.split('.')[0] == 'reapshim/{{ $key }}' &&
        !({{ first $rule | replace "V" "string(variables.annotations[k]).trim()" }}))
    {{- end }}
  validations:
    - expression: size(variables.misspelt) == 0
      messageExpression: >-
        'reapshim does not know the annotation ' + string(variables.misspelt[0]) +
        ': write reapshim/KEY or reapshim/KEY.CONTAINER, where KEY is init, signals, collect, grace or max-zombies'
    - expression: size(variables.strays) == 0
      messageExpression: >-
        'reapshim ignores the annotation ' + string(variables.strays[0]) + ': the pod has no container of that name'
    - expression: size(variables.misplaced) == 0
      messageExpression: >-
        'reapshim ignores the annotation ' + string(variables.misplaced[0]) + ': it belongs on the pod template'
    {{- range $key, $rule := $rules }}
    {{- $bad := print "variables.bad_" ($key | replace "-" "_") }}
    - expression: size({{ $bad }}) == 0
      messageExpression: >-
        'reapshim refuses the value of the annotation ' + string({{ $bad }}[0]) + ': use {{ last $rule }}'
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-annotations
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-annotations
  validationActions: [Warn]
{{- end }}
