{{- if not .Values.existingSecret }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (include "millrace.secretName" .)).data | default dict }}
{{- $fresh := dict "secret-keys" (randBytes 32) }}
{{- range list "token" "nats-password" "postgres-password" "minio-password" }}{{ $_ := set $fresh . (randAlphaNum 40) }}{{ end }}
apiVersion: v1
kind: Secret
{{- /* The volumes outlive an uninstall, and are of no use without these. */}}
metadata: {{- include "millrace.metadata" (dict "root" . "suffix" "secrets" "annotations" (dict "helm.sh/resource-policy" "keep")) | nindent 2 }}
type: Opaque
data:
  {{- range $key, $value := $fresh }}
  {{ $key }}: {{ get $stored $key | default (b64enc $value) | quote }}
  {{- end }}
{{- end }}
