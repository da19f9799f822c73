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
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/*
`helm upgrade --reuse-values` brings none of the values that are newer than the
installed chart. Templates must take their absence, as in (.Values.a).b.
*/}}
{{- define "reapshim.mode" -}}
{{- if .Values.mode }}{{ .Values.mode }}
{{- else if and .Release.IsUpgrade (not (hasKey .Values "mode")) (not (hasKey .Values "priorityClass")) }}
{{- /* These are the first chart's values, which had neither key. */}}install
{{- else }}{{ fail (print "set mode: mode=agent runs the agent alone and changes no node; mode=install puts the shim on each node, which restarts containerd"
  (ternary ". A release that was installed without a mode has mode=install" "" .Release.IsUpgrade)) }}
{{- end }}
{{- end }}

{{/* The mode, with uninstall as a third. */}}
{{- define "reapshim.step" -}}
{{ ternary "uninstall" (include "reapshim.mode" .) .Values.uninstall }}
{{- end }}

{{- define "reapshim.alone" -}}
{{ if eq (include "reapshim.mode" .) "agent" }}true{{ end }}
{{- end }}

{{/*
Whether the agent collects. With defaultRuntime every pod is to be covered, and
those that are running keep the stock shim until they are recreated.
*/}}
{{- define "reapshim.collects" -}}
{{- if kindIs "bool" .Values.agent.collect }}{{ if .Values.agent.collect }}true{{ end }}
{{- else if or (include "reapshim.alone" .) .Values.defaultRuntime }}true
{{- end }}
{{- end }}

{{- define "reapshim.reportOnly" -}}
{{ if or .Values.reportOnly (has "--report-only" (.Values.installArgs | default list)) }}true{{ end }}
{{- end }}

{{/* The name of the PriorityClass that the chart makes, if it makes one. */}}
{{- define "reapshim.ownPriorityClass" -}}
{{ if and (not .Values.priorityClassName) (ne (toString (.Values.priorityClass).create) "false") }}{{ .Release.Name }}{{ end }}
{{- end }}

{{/*
With a surge the old pod goes on collecting, and following the values, while the new
one waits for its turn, and also if the install fails. So a maxUnavailable that would
leave nodes waiting without their collector becomes a surge of that size. An uninstall
has none, because the old pod may itself run under the shim that is to go.
*/}}
{{- define "reapshim.updateStrategy" -}}
{{- $given := .Values.updateStrategy | default dict }}
{{- $rolling := $given.rollingUpdate | default dict }}
{{- $size := $rolling.maxUnavailable | default "10%" }}
{{- $wouldUncover := and (eq (include "reapshim.step" .) "install") (include "reapshim.collects" .) (not (hasKey $rolling "maxSurge")) }}
{{- if eq (toString $given.type) "OnDelete" }}{{ toYaml $given }}
{{- else if .Values.uninstall }}{{ toYaml (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" 0 "maxUnavailable" $size)) }}
{{- else if and $given (not $wouldUncover) }}{{ toYaml $given }}
{{- else }}{{ toYaml (dict "type" "RollingUpdate" "rollingUpdate" (dict "maxSurge" $size "maxUnavailable" 0)) }}
{{- end }}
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
{{- end }}

{{/*
What the two containers that make the values the node config have in common. Takes
the context and more arguments. No setting may show here, or it would replace the pods.
*/}}
{{- define "reapshim.nodeConfig" -}}
{{- $root := first . }}
{{- $mode := include "reapshim.step" $root }}
{{- $rights := list $root "SYS_PTRACE" "SYS_CHROOT" }}
{{- if ne $mode "agent" }}{{ $rights = concat $rights (list "DAC_OVERRIDE" "CHOWN" "FOWNER") }}{{ end }}
{{- $args := list "node-config" (print "--mode=" $mode) "--values=/values" "--agent-etc=/agent-etc" }}
{{- if and (include "reapshim.collects" $root) (ne $mode "uninstall") }}{{ $args = append $args "--agent-collects" }}{{ end }}
{{- include "reapshim.container" $root }}
args: {{ concat $args (rest .) | toJson }}
securityContext: {{- include "reapshim.securityContext" $rights | nindent 2 }}
volumeMounts:
  - {name: values, mountPath: /values, readOnly: true}
  - {name: etc, mountPath: /agent-etc}
{{- end }}

{{- define "reapshim.configStep" -}}
- name: config
  {{- include "reapshim.nodeConfig" (list .) | nindent 2 }}
  resources: {{- toYaml .Values.resources | nindent 4 }}
{{- end }}

{{- define "reapshim.settingsContainer" -}}
- name: settings
  {{- include "reapshim.nodeConfig" (list . "--follow") | nindent 2 }}
  {{- if (.Values.resources).limits }}
  # A quota may ask every container for limits.
  resources: {{- toYaml .Values.resources | nindent 4 }}
  {{- else }}
  resources: {requests: {cpu: 1m, memory: 16Mi}}
  {{- end }}
  readinessProbe:
    exec: {command: [reapctl, node-config, --check, --agent-etc=/agent-etc]}
    periodSeconds: 20
    timeoutSeconds: 15
    failureThreshold: 2
{{- end }}
