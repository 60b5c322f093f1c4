{{- if not .Values.settings.shadow }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- $labels := dict "rbac.authorization.k8s.io/aggregate-to-admin" "true" }}
  {{- include "berth.metadata" (dict "root" . "suffix" "-admin" "cluster" true "labels" $labels) | nindent 2 }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodepools, nodeclaims, nodeoverlays]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [get, list, watch, create, update, patch, delete]
{{- end }}
