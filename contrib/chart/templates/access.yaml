# The rights that `kubectl reap` needs. Nobody has them until they are bound.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-read
  labels: {{- include "reapshim.labels" . | nindent 4 }}
rules:
  # To show the nodes that have no agent.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # To find a pod's node and its owner.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # To get from that owner to its Deployment or CronJob.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
{{- range $role, $subresource := dict "read" "portforward" "collect" "exec" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Release.Name }}-{{ $role }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "reapshim.labels" $ | nindent 4 }}
rules:
  # To find the agents.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To reach them. A WebSocket begins with a GET; newer API servers want create too.
  - apiGroups: [""]
    resources: [pods/{{ $subresource }}]
    verbs: [get, create]
  # This grants nothing. The admission policy knows the role's holders by it.
  - apiGroups: [reapshim]
    resources: [agents]
    verbs: [{{ $subresource }}]
{{- end }}

{{- $collectors := (.Values.access).collectors | default list }}
{{- $readers := concat ((.Values.access).readers | default list) $collectors | uniq }}
{{- range list (list "ClusterRole" "read" $readers) (list "Role" "read" $readers) (list "Role" "collect" $collectors) }}
{{- if last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}Binding
metadata:
  name: {{ $.Release.Name }}-{{ index . 1 }}
  {{- if eq (first .) "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "reapshim.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ first . }}
  name: {{ $.Release.Name }}-{{ index . 1 }}
subjects: {{- toYaml (last .) | nindent 2 }}
{{- end }}
{{- end }}

{{- if and .Values.admissionPolicy (include "reapshim.hasPolicies" .) }}
---
# RBAC can grant only "any command, or any port, in any pod of the namespace".
# This narrows the two roles, but not for those who could start a pod there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-access
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CONNECT]
        resources: [pods/exec, pods/portforward]
  matchConditions:
    - name: holds-the-role
      expression: >-
        authorizer.group('reapshim').resource('agents').namespace(request.namespace).check(request.subResource).allowed() &&
        !authorizer.group('').resource('pods').namespace(request.namespace).check('create').allowed()
  validations:
    - message: reapshim's roles reach only its agents
      reason: Forbidden
      expression: request.name.matches('^{{ .Release.Name | replace "." "[.]" }}-[a-z0-9]{5}$')
    - message: reapshim's roles may run only reapctl collect
      reason: Forbidden
      expression: >-
        request.subResource != 'exec' ||
        object.?container.orValue('') == 'agent' && size(object.command) > 1 &&
        object.command[0] == 'reapctl' && object.command[1] == 'collect'
    # With --cluster it would take a kubeconfig, which can name any program to run.
    - message: reapshim's roles may give reapctl collect only its flags for one node
      reason: Forbidden
      expression: >-
        request.subResource != 'exec' || object.command.all(arg,
        arg.matches('^(-?[^-]|--$|--(address|all|dry-run|help|namespace|output|pid|timeout)(=|$))'))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-access
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name }}-access
  validationActions: [Deny]
{{- end }}
