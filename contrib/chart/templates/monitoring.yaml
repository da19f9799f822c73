{{- if (.Values.podMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "reapshim.metadata" (list . .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "reapshim.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval | default "30s" | quote }}
      # namespace, pod and container name the workload, not the agent.
      honorLabels: true
      # The alerts and the dashboard name a node by its instance.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        # An alert finds the agents' series `up` by this, whatever the job is called.
        - {action: replace, replacement: "true", targetLabel: reapshim_agent}
        # Where a series has no pod, as a host's unit has none, the agent's would fill the gap.
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "reapshim.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/reapshim.rules.yaml" | nindent 2 }}
{{- end }}
{{- if (.Values.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Values.dashboard.namespace | default .Release.Namespace | quote }}
  labels: {{- merge (include "reapshim.labels" . | fromYaml) (.Values.dashboard.labels | default (dict "grafana_dashboard" "1")) | toYaml | nindent 4 }}
  annotations: {{- .Values.dashboard.annotations | default dict | toYaml | nindent 4 }}
data:
  reapshim.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
{{- if (.Values.networkPolicy).enabled }}
---
# `kubectl reap` needs no rule: it comes in through the kubelet.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "reapshim.metadata" (list . dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "reapshim.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: {{ int .Values.agent.port }}}]
      {{- with .Values.networkPolicy.from }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
