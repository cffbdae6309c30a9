{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $release := dict "root" $ "suffix" "internal" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "millrace.metadata" $release | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "millrace.selector" $release | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "millrace.selector" $release | nindent 14 }}
    {{- with .metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: 9090}]
    {{- end }}
---
{{- $dispatcher := dict "root" $ "component" "dispatcher" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "millrace.metadata" $dispatcher | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "millrace.selector" $dispatcher | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
        {{- if $.Values.dispatcher.mail.enabled }}
        - port: 2525
        {{- end }}
      {{- with .apiFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- end }}
