apiVersion: v1
kind: ConfigMap
metadata: {{- include "millrace.metadata" (dict "root" . "suffix" "settings") | nindent 2 }}
data:
  millrace.yaml: | {{- include "millrace.settings" . | nindent 4 }}
