{{- with .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "millrace.metadata" (dict "root" $ "component" "dispatcher" "annotations" .annotations) | nindent 2 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecretName }}
  tls:
    - {secretName: {{ quote .tlsSecretName }}, hosts: {{ toJson .hosts }}}
  {{- end }}
  rules:
    {{- range .hosts }}
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "millrace.name" (list $ "dispatcher") }}
                port: {name: api}
    {{- end }}
{{- end }}
{{- end }}
