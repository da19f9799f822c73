{{- $installer := concat (list "install") .Values.installArgs }}
{{- if .Values.defaultRuntime }}{{ $installer = append $installer "--default" }}{{ end }}
{{- if and .Values.defaultRuntime (kindIs "bool" .Values.defaultInit) }}{{ $installer = append $installer (printf "--init=%t" .Values.defaultInit) }}{{ end }}
{{- if .Values.reportOnly }}{{ $installer = append $installer "--report-only" }}{{ end }}
{{- if .Values.uninstall }}{{ $installer = concat (list "uninstall") .Values.uninstallArgs }}{{ end }}

{{- $rollout := list "--node=$(NODE_NAME)" "--state=/state" (print "--lease=" .Release.Name) (print "--lease-namespace=" .Release.Namespace) }}

{{- $agent := list "agent" (printf "--listen=:%d" (int .Values.agent.port)) }}
{{- if .Values.agent.events }}{{ $agent = concat $agent (list "--pod-events" "--node-name=$(NODE_NAME)") }}{{ end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "reapshim.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "reapshim.labels" . | nindent 8 }}
      annotations: {{- merge (deepCopy .Values.podAnnotations) (dict "kubectl.kubernetes.io/default-container" "agent") | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostPID: true
      enableServiceLinks: false
      # Time for a running installer to finish or roll back. There is no preStop
      # hook: pods also stop for upgrades and reboots, which must change nothing.
      terminationGracePeriodSeconds: 600
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      initContainers:
        - name: install
          {{- include "reapshim.container" . | nindent 10 }}
          args: {{ concat (list "rollout" "apply") $rollout (list "--") $installer | toJson }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /state}
        - name: finish
          {{- include "reapshim.container" . | nindent 10 }}
          args: {{ concat (list "rollout" "finish") $rollout | toJson }}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /state, readOnly: true}
      containers:
        - name: agent
          {{- include "reapshim.container" . | nindent 10 }}
          args: {{ concat $agent .Values.agent.args | toJson }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.agent.port }}}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          # It reads every container's /proc, and needs the node's view of cgroups.
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            # Without propagation this would pin the root file systems and
            # network namespaces of pods that have since been deleted.
            - {name: run, mountPath: /run, readOnly: true, mountPropagation: HostToContainer}
            - {name: cgroup, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: state
          emptyDir: {}
        - name: run
          hostPath: {path: /run, type: Directory}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
