{{- if not (include "reapshim.alone" .) }}
# Whoever holds this may restart its node's container runtime. It is made here
# so that the pods need no right to create leases. It has no spec, so that an
# upgrade of the release leaves the holder alone.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
{{- end }}
