{{- $alone := include "reapshim.alone" . }}
{{- range $key := list "defaultRuntime" "uninstall" "installArgs" "uninstallArgs" }}
{{- if and $alone (get $.Values $key) }}{{ fail (printf "%s is for mode=install: the agent alone changes no node" $key) }}{{ end }}
{{- end }}

{{- $installer := concat (list "install") .Values.installArgs }}
{{- if .Values.defaultRuntime }}{{ $installer = append $installer "--default" }}{{ end }}
{{- if and .Values.defaultRuntime (kindIs "bool" .Values.defaultInit) }}{{ $installer = append $installer (printf "--init=%t" .Values.defaultInit) }}{{ end }}
{{- if .Values.uninstall }}{{ $installer = concat (list "uninstall") .Values.uninstallArgs }}{{ end }}

{{- $rollout := list "--node=$(NODE_NAME)" "--state=/state" (print "--lease=" .Release.Name) (print "--lease-namespace=" .Release.Namespace) }}

{{- $agent := list "agent" (printf "--listen=:%d" (int .Values.agent.port)) (print "--read-port=" (ternary 9849 9848 (eq (int .Values.agent.port) 9848))) }}
{{- $collect := include "reapshim.collects" . }}
{{- if and .Values.hostUnits (not $collect) }}{{ fail "only the agent collects from hostUnits: set agent.collect=true" }}{{ end }}
{{- if and $collect (not .Values.uninstall) }}{{ $agent = append $agent "--collect" }}{{ end }}
{{- $rights := list . "SYS_PTRACE" "SYS_ADMIN" "DAC_READ_SEARCH" "IPC_LOCK" }}

{{- /* Kubelets run sidecars from 1.29, and may be three releases older than the API server. */}}
{{- $sidecar := and (not $alone) (semverCompare ">=1.32.0-0" .Capabilities.KubeVersion.Version) }}

{{- $annotations := dict "kubectl.kubernetes.io/default-container" "agent" }}
{{- if not (include "reapshim.hasPolicies" .) }}
{{- range list "config" "settings" "agent" }}{{ $_ := set $annotations (print "container.apparmor.security.beta.kubernetes.io/" .) "unconfined" }}{{ end }}
{{- end }}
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
  updateStrategy: {{- include "reapshim.updateStrategy" . | nindent 4 }}
  template:
    metadata:
      labels: {{- merge (include "reapshim.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge (deepCopy .Values.podAnnotations) $annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      hostPID: true
      enableServiceLinks: false
      {{- if $alone }}
      automountServiceAccountToken: {{ .Values.agent.events }}
      {{- else }}
      # Time for a running installer to finish or roll back. There is no preStop
      # hook: pods also stop for upgrades and reboots, which must change nothing.
      terminationGracePeriodSeconds: 600
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName | default (include "reapshim.ownPriorityClass" .) }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      initContainers:
        {{- if $sidecar }}
        # It starts first, so that a brake arrives while the install waits or fails.
        {{- include "reapshim.settingsContainer" . | nindent 8 }}
          restartPolicy: Always
        {{- end }}
        # The rules are in place before the shim is, and go only after it.
        {{- if not .Values.uninstall }}
        {{- include "reapshim.configStep" . | nindent 8 }}
        {{- end }}
        {{- if not $alone }}
        - name: install
          {{- include "reapshim.container" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          args: {{ concat (list "rollout" "apply") $rollout (list "--") $installer | toJson }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /state}
        - name: finish
          {{- include "reapshim.container" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          args: {{ concat (list "rollout" "finish") $rollout | toJson }}
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /state}
        {{- end }}
        {{- if .Values.uninstall }}
        {{- include "reapshim.configStep" . | nindent 8 }}
        {{- end }}
      containers:
        - name: agent
          {{- include "reapshim.container" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          args: {{ concat $agent .Values.agent.args | toJson }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.agent.port }}}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          securityContext: {{- include "reapshim.securityContext" $rights | nindent 12 }}
          volumeMounts:
            # Without propagation this would pin the root file systems and
            # network namespaces of pods that have since been deleted.
            - {name: run, mountPath: /run, readOnly: true, mountPropagation: HostToContainer}
            {{- if $collect }}
            # For the socket on which reapctl, on the node, asks the agent.
            - {name: sockets, mountPath: /run/reapshim}
            {{- end }}
            # A collector writes pids.max for a loan.
            - {name: cgroup, mountPath: /sys/fs/cgroup, readOnly: {{ not $collect }}}
            # Collectors keep out of each other's way with a lock on a file in
            # /proc, and each mount of /proc has locks of its own.
            - {name: proc, mountPath: /proc}
            - {name: etc, mountPath: /etc}
        {{- if not $sidecar }}
        {{- include "reapshim.settingsContainer" . | nindent 8 }}
        {{- end }}
      volumes:
        - name: values
          configMap: {name: {{ .Release.Name | quote }}}
        {{- if not $alone }}
        - name: state
          emptyDir: {}
        {{- end }}
        - name: etc
          emptyDir: {}
        - name: proc
          hostPath: {path: /proc, type: Directory}
        - name: run
          hostPath: {path: /run, type: Directory}
        {{- if $collect }}
        - name: sockets
          hostPath: {path: /run/reapshim, type: DirectoryOrCreate}
        {{- end }}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
