{{- $settings := dict
  "mode" (include "reapshim.step" .)
  "collect" (and (not (empty (include "reapshim.collects" .))) (not .Values.uninstall))
  "nodeConfig" (include "reapshim.toml" (.Values.nodeConfig | default dict))
  "hostUnits" (include "reapshim.toml" (dict "unit" (.Values.hostUnits | default list)))
  "reportOnly" (not (empty (include "reapshim.reportOnly" .)))
  "replaceNodeFiles" (not (empty .Values.replaceNodeFiles)) -}}
# The kubelet brings a change to the running pods. It is one file, so that a pod
# never sees half of a change.
apiVersion: v1
kind: ConfigMap
metadata: {{- include "reapshim.metadata" (list . dict) | nindent 2 }}
data:
  values.json: {{ toJson $settings | toJson }}
