{{- if and .Values.admissionPolicy (include "reapshim.hasPolicies" .) (not (include "reapshim.alone" .)) }}
# RBAC can grant only "patch any part of any node". This narrows the grant.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes]
  matchConditions:
    - name: from-reapshim
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - name: labels
      expression: object.metadata.?labels.orValue({})
    - name: oldLabels
      expression: oldObject.metadata.?labels.orValue({})
  validations:
    - message: reapshim may change only the node that it runs on
      expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    - message: reapshim may change only the label reapshim/ready
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.labels.all(k, k == 'reapshim/ready' || variables.oldLabels[?k] == variables.labels[?k]) &&
        variables.oldLabels.all(k, k == 'reapshim/ready' || k in variables.labels)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "reapshim.labels" . | nindent 4 }}
spec:
  policyName: {{ .Release.Name | quote }}
  validationActions: [Deny]
{{- end }}
