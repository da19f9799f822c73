{{- define "reapshim.selector" -}}
app.kubernetes.io/name: reapshim
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "reapshim.labels" -}}
{{ include "reapshim.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the three containers have in common. */}}
{{- define "reapshim.container" -}}
{{- $repository := required "set image.repository to where you pushed the image that `make dist` builds" .Values.image.repository }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion | required "set image.tag, or use the chart that `make dist` packages" }}
{{- if not (kindIs "string" $tag) }}{{ $tag = int64 $tag }}{{ end -}}
image: {{ printf "%s:%v" $repository $tag | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef: {fieldPath: spec.nodeName}
resources: {{- toYaml .Values.resources | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
