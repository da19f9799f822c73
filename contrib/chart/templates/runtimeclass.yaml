{{- if and .Values.runtimeClass.create (not .Values.uninstall) (not (include "reapshim.alone" .)) }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ .Values.runtimeClass.name | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
handler: reap
scheduling:
  nodeSelector:
    reapshim/ready: "true"
{{- end }}
