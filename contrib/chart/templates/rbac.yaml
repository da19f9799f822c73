{{- $alone := include "reapshim.alone" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
{{- if not $alone }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Release.Name | quote }}]
    verbs: [get, patch]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
rules:
  {{- if not $alone }}
  # To see that a node is Ready again, and to label it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  {{- end }}
  {{- if .Values.agent.events }}
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if .Values.agent.probes }}
  # To name, in an event, the probe that leaves zombies. No list, and no watch.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- end }}
  {{- end }}
{{- range $kind := ternary (list "Role" "ClusterRole") (list "ClusterRole") (empty $alone) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $.Release.Name | quote }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "reapshim.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Release.Name | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
