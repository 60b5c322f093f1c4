apiVersion: v1
kind: Service
metadata:
  {{- include "berth.metadata" (dict "root" . "annotations" .Values.service.annotations) | nindent 2 }}
spec:
  selector:
    {{- include "berth.selectorLabels" . | nindent 4 }}
  ports:
    - name: http-metrics
      port: {{ .Values.controller.metrics.port }}
      targetPort: http-metrics
