{{- range .Values.extraResources }}
---
{{ toYaml . }}
{{- end }}
