{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.metadata" (dict "root" . "name" (include "berth.serviceAccountName" .) "annotations" .Values.serviceAccount.annotations) | nindent 2 }}
{{- end }}
