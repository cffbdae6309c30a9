{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "millrace.metadata" (dict "root" . "suffix" "metrics" "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "millrace.selector" (dict "root" .) | nindent 6 }}
      millrace/metrics: "true"
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- /* The rules and the dashboard tell releases apart by this label. */}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ printf "%s/%s" .Release.Namespace .Release.Name | quote }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- $job := printf "%s/%s" .Release.Namespace .Release.Name }}
{{- $rules := list }}
{{- $unknown := .Values.prometheusRule.without }}
{{- range .Files.Get "files/alerts.yaml" | replace "$job" $job | fromYamlArray }}
{{- $_ := merge .labels (dict "namespace" $.Release.Namespace "job" $job) }}
{{- if has .alert $unknown }}{{ $unknown = without $unknown .alert }}{{ else }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
{{- with $unknown }}{{ fail (printf "prometheusRule.without names %s, which is no alert in files/alerts.yaml." (first .)) }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "millrace.metadata" (dict "root" . "suffix" "alerts" "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: millrace
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}

{{- with .Values.grafanaDashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "millrace.metadata" (dict "root" $ "suffix" "dashboard" "labels" .labels "annotations" .annotations) | nindent 2 }}
data:
  millrace.json: | {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
