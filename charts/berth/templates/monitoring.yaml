{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "berth.metadata" (dict "root" $ "labels" .additionalLabels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $ | nindent 6 }}
  {{- with .sampleLimit }}
  sampleLimit: {{ int64 . }}
  {{- end }}
  {{- $endpoint := dict "port" "http-metrics" "path" "/metrics" }}
  {{- range $field, $rules := pick . "relabelings" "metricRelabelings" }}
  {{- if $rules }}{{ $_ := set $endpoint $field $rules }}{{ end }}
  {{- end }}
  endpoints:
    {{- mergeOverwrite $endpoint (.endpointConfig | default dict) | list | toYaml | nindent 4 }}
{{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "berth.metadata" (dict "root" . "labels" .Values.prometheusRule.additionalLabels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "berth.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.dashboard.labels) | nindent 2 }}
data:
  berth.json: {{ .Files.Get "files/dashboard.yaml" | fromYaml | toJson | quote }}
{{- end }}
