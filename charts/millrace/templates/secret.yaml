{{/* The volumes outlive an uninstall, and are of no use without the Secret. So no tool may delete it. */}}
{{- define "millrace.secretMetadata" -}}
{{- $keep := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "argocd.argoproj.io/compare-options" "IgnoreExtraneous"
  "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- include "millrace.metadata" (dict "root" . "suffix" "secrets" "annotations" $keep) }}
{{- end }}

{{/* A list comes back with its kind even if it is empty, unless Helm only renders, as it does for Argo CD. */}}
{{- define "millrace.seesCluster" -}}
{{ if lookup "v1" "Secret" .Release.Namespace "" }}true{{ end }}
{{- end }}

{{- /* Only a Helm that can read the stored values may render them. Otherwise secret-job.yaml makes them in the cluster. */}}
{{- if and (not .Values.existingSecret) (include "millrace.seesCluster" .) }}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (include "millrace.secretName" .)).data | default dict }}
{{- $fresh := dict "secret-keys" (randBytes 32) }}
{{- range list "token" "nats-password" "postgres-password" "minio-password" }}{{ $_ := set $fresh . (randAlphaNum 40) }}{{ end }}
apiVersion: v1
kind: Secret
metadata: {{- include "millrace.secretMetadata" . | nindent 2 }}
type: Opaque
data:
  {{- range $key, $value := $fresh }}
  {{ $key }}: {{ get $stored $key | default (b64enc $value) | quote }}
  {{- end }}
{{- end }}
