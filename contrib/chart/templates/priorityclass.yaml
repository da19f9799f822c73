{{- with include "reapshim.ownPriorityClass" . }}
# Some clusters, such as GKE, admit system-node-critical only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ . | quote }}
  labels: {{- include "reapshim.labels" $ | nindent 4 }}
description: Keeps reapshim's agent on a node that is in trouble.
# The highest that is not reserved for the system.
value: 1000000000
preemptionPolicy: Never
{{- end }}
