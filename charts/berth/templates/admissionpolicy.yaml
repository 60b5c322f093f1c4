{{- if and .Values.admissionPolicy.enabled .Values.settings.steering (not .Values.settings.shadow) }}
{{- $metadata := include "berth.metadata" (dict "root" . "suffix" "-pod-patches" "cluster" true) }}
# RBAC cannot limit a patch to one field, and the right to change a pod's image is the right to run code as that pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- $metadata | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
  matchConditions:
    - name: berth
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.serviceAccountName" . }}"
  variables:
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
    - name: tolerationsBefore
      expression: variables.before.spec.?tolerations.orValue([])
    - name: tolerationsAfter
      expression: variables.after.spec.?tolerations.orValue([])
    - name: mayChange
      expression: "{'metadata': ['generation', 'managedFields', 'resourceVersion'], 'spec': ['tolerations']}"
  validations:
    # Fields are compared by key, so that one which a later Kubernetes makes mutable is covered too.
    - message: berth may change nothing in a pod but its tolerations
      expression: >-
        variables.mayChange.all(part,
          variables.before[part].all(key, key in variables.mayChange[part] || key in variables.after[part]) &&
          variables.after[part].all(key, key in variables.mayChange[part] ||
            key in variables.before[part] && variables.after[part][key] == variables.before[part][key]))
    - message: berth may only add tolerations of its own taint, berth.sh/hold
      expression: >-
        variables.tolerationsBefore.all(t, t in variables.tolerationsAfter) &&
        variables.tolerationsAfter.all(t, t in variables.tolerationsBefore || t.?key.orValue('') == 'berth.sh/hold')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- $metadata | nindent 2 }}
spec:
  policyName: {{ ($metadata | fromYaml).name | quote }}
  validationActions: [Deny]
{{- end }}
