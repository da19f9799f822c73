{{- define "reapshim.selector" -}}
app.kubernetes.io/name: reapshim
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reapshim.labels" -}}
{{ include "reapshim.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the containers have in common. */}}
{{- define "reapshim.container" -}}
{{- $repository := required "set image.repository to where you pushed the image that `make dist` builds" .Values.image.repository }}
{{- if .Values.image.digest -}}
image: {{ printf "%s@%s" $repository .Values.image.digest | quote }}
{{- else }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion | required "set image.tag, or use the chart that `make dist` packages" }}
{{- if not (kindIs "string" $tag) }}{{ $tag = int64 $tag }}{{ end -}}
image: {{ printf "%s:%v" $repository $tag | quote }}
{{- end }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
`helm upgrade --reuse-values` brings none of the values that are newer than the
installed chart. Templates must take their absence, as in (.Values.a).b.
*/}}
{{- define "reapshim.alone" -}}
{{ if eq (toString .Values.mode) "agent" }}true{{ end }}
{{- end }}

{{/* Kubernetes 1.30 brought admission policies, and AppArmor as a field. */}}
{{- define "reapshim.hasPolicies" -}}
{{ if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes the context and more labels. */}}
{{- define "reapshim.metadata" -}}
{{- $root := first . -}}
name: {{ $root.Release.Name | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (include "reapshim.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/*
A table of settings as TOML, which spells these values as JSON does. toToml would
write 256 as 256.0. YAML reads an unquoted off as false.
*/}}
{{- define "reapshim.toml" -}}
{{- range $key, $value := omit . "rule" "unit" -}}
{{ $key }} = {{ ternary "off" $value (and (eq $key "collect") (kindIs "bool" $value)) | toJson }}
{{ end -}}
{{- range $key, $tables := pick . "rule" "unit" }}{{ range $tables }}
[[{{ $key }}]]
{{ include "reapshim.toml" . }}{{ end }}{{ end -}}
{{- end }}

{{/*
The rights of a container that looks into the node's processes. Takes the context
and the capabilities that it needs. docs/reference/chart.md explains each.
*/}}
{{- define "reapshim.securityContext" -}}
{{- $root := first . -}}
readOnlyRootFilesystem: true
{{- if include "reapshim.alone" $root }}
runAsUser: 0
capabilities: {drop: [ALL], add: {{ rest . | toJson }}}
{{- if has "SYS_ADMIN" . }}
seccompProfile: {type: Unconfined}
{{- else }}
allowPrivilegeEscalation: false
seccompProfile: {type: RuntimeDefault}
{{- end }}
seLinuxOptions: {type: spc_t}
{{- if include "reapshim.hasPolicies" $root }}
appArmorProfile: {type: Unconfined}
{{- end }}
{{- else }}
privileged: true
{{- end }}
{{- end }}

{{/* The init container that makes the values the node config. */}}
{{- define "reapshim.configStep" -}}
{{- $mode := ternary "uninstall" (.Values.mode | default "install") .Values.uninstall }}
{{- $args := list "node-config" (print "--mode=" $mode) "--agent-etc=/agent-etc" }}
{{- with .Values.nodeConfig }}{{ $args = append $args (print "--config.toml=" (include "reapshim.toml" .)) }}{{ end }}
{{- with .Values.hostUnits }}{{ $args = append $args (print "--units.toml=" (include "reapshim.toml" (dict "unit" .))) }}{{ end }}
{{- if .Values.replaceNodeFiles }}{{ $args = append $args "--replace" }}{{ end }}
{{- if and .Values.reportOnly (eq $mode "agent") }}{{ $args = append $args "--report-only" }}{{ end -}}
- name: config
  {{- include "reapshim.container" . | nindent 2 }}
  args: {{ toJson $args }}
  securityContext: {{- include "reapshim.securityContext" (list . "SYS_PTRACE" "SYS_CHROOT") | nindent 4 }}
  volumeMounts:
    - {name: etc, mountPath: /agent-etc}
{{- end }}
