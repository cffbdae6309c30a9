{{/* millrace.yaml: the values' settings, with the default storage and the main lake's catalog. */}}
{{- define "millrace.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- $s3 := .Values.external.s3 }}
{{- $keys := dict "access_key" "${S3_ACCESS_KEY}" "secret_key" "${S3_SECRET_KEY}" }}
{{- $storage := dict }}
{{- if .Values.minio.enabled }}
{{- $endpoint := printf "http://%s:9000" (include "millrace.host" (list . "minio")) }}
{{- $storage = merge (dict "bucket" "millrace" "region" "us-east-1" "endpoint" $endpoint) $keys }}
{{- else if $s3.bucket }}
{{- range $key := list "bucket" "prefix" "region" "endpoint" }}
{{- with get $s3 $key }}{{ $_ := set $storage $key . }}{{ end }}
{{- end }}
{{- if $s3.existingSecret }}{{ $storage = merge $storage $keys }}{{ end }}
{{- end }}
{{- with $storage }}{{ $settings = merge $settings (dict "storages" (dict "default" .)) }}{{ end }}

{{- $catalog := "" }}
{{- if .Values.postgres.enabled }}
{{- $catalog = printf "postgres://millrace:${CATALOG_PASSWORD}@%s:5432/millrace?sslmode=disable" (include "millrace.host" (list . "postgres")) }}
{{- else if .Values.external.postgres.existingSecret }}
{{- $catalog = "${CATALOG_URL}" }}
{{- end }}
{{- with $catalog }}{{ $settings = merge $settings (dict "lakes" (dict "main" (dict "catalog" .))) }}{{ end }}

{{- if .Values.dispatcher.mail.enabled }}{{ $_ := set $settings "email" (dict "listen" "0.0.0.0:2525") }}{{ end }}
{{- /* Helm reads a bare `on` as the boolean true, even as a key. */}}
{{- range $alert := $settings.alerts }}
{{- if hasKey $alert "true" }}{{ $_ := unset (set $alert "on" (get $alert "true")) "true" }}{{ end }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{/* The variables that lead to NATS, the catalog and the storage. */}}
{{- define "millrace.connections" -}}
{{- $external := .Values.external -}}
MILLRACE_SECRET_KEYS: {{ include "millrace.secretValue" (list . "secret-keys") }}
{{- if .Values.nats.enabled }}
{{- $urls := list }}
{{- range include "millrace.natsHosts" . | fromJsonArray }}{{ $urls = append $urls (printf "nats://%s:4222" .) }}{{ end }}
MILLRACE_NATS: {{ join "," $urls }}
MILLRACE_NATS_USER: millrace
MILLRACE_NATS_PASSWORD: {{ include "millrace.secretValue" (list . "nats-password") }}
{{- else }}
{{- with $external.nats }}
MILLRACE_NATS: {{ quote .url }}
{{- if eq .auth "password" }}
MILLRACE_NATS_USER: {{ include "millrace.externalValue" (list . "user") }}
MILLRACE_NATS_PASSWORD: {{ include "millrace.externalValue" (list . "password") }}
{{- else if eq .auth "token" }}
MILLRACE_NATS_TOKEN: {{ include "millrace.externalValue" (list . "token") }}
{{- else if ne .auth "none" }}
MILLRACE_NATS_{{ upper .auth }}: /etc/millrace/nats-auth/{{ .auth }}
{{- end }}
{{- if .tls.existingSecret }}
MILLRACE_NATS_CA: /etc/millrace/nats-tls/ca.crt
{{- end }}
{{- if .tls.clientCertificate }}
MILLRACE_NATS_CERT: /etc/millrace/nats-tls/tls.crt
MILLRACE_NATS_KEY: /etc/millrace/nats-tls/tls.key
{{- end }}
{{- end }}
{{- end }}
{{- if .Values.postgres.enabled }}
CATALOG_PASSWORD: {{ include "millrace.secretValue" (list . "postgres-password") }}
{{- else if $external.postgres.existingSecret }}
CATALOG_URL: {{ include "millrace.externalValue" (list $external.postgres "url") }}
{{- end }}
{{- if .Values.minio.enabled }}
S3_ACCESS_KEY: millrace
S3_SECRET_KEY: {{ include "millrace.secretValue" (list . "minio-password") }}
{{- else if $external.s3.existingSecret }}
S3_ACCESS_KEY: {{ include "millrace.externalValue" (list $external.s3 "accessKey") }}
S3_SECRET_KEY: {{ include "millrace.externalValue" (list $external.s3 "secretKey") }}
{{- end }}
{{- end }}

{{/* Takes a section of external, and one of its keys. */}}
{{- define "millrace.externalValue" -}}
{valueFrom: {secretKeyRef: {name: {{ (first .).existingSecret | quote }}, key: {{ get (first .).keys (last .) | quote }}}}}
{{- end }}

{{/*
The `own` of a pod that runs our image. Besides a part's keys and its values, it takes
  container   YAML with what is special to its container; env is a map
  secrets     a map from a folder under /etc/millrace to the Secret volume that fills it
*/}}
{{- define "millrace.program" -}}
{{- $root := .root }}
{{- $container := fromYaml .container }}
{{- with $container.Error }}{{ fail . }}{{ end }}
{{- $env := dict }}
{{- /* A later value replaces an earlier one whole, as text and a valueFrom cannot be merged. */}}
{{- range list (include "millrace.connections" $root | fromYaml) $container.env $root.Values.env .values.env }}
{{- range $name, $value := . }}{{ $_ := set $env $name $value }}{{ end }}
{{- end }}

{{- $secrets := deepCopy (.secrets | default dict) }}
{{- with $root.Values.external.nats }}
{{- if has .auth (list "creds" "nkey") }}
{{- $_ := set $secrets "nats-auth" (dict "secretName" .existingSecret "items" (list (dict "key" (get .keys .auth) "path" .auth))) }}
{{- end }}
{{- with .tls.existingSecret }}{{ $_ := set $secrets "nats-tls" (dict "secretName" .) }}{{ end }}
{{- end -}}

container:
  {{- omit $container "env" | toYaml | nindent 2 }}
  env: {{ include "millrace.envList" $env }}
  {{- with concat ($root.Values.envFrom | default list) (.values.envFrom | default list) }}
  envFrom: {{ toJson . }}
  {{- end }}
  volumeMounts:
    - {name: settings, mountPath: /etc/millrace/settings, readOnly: true}
    - {name: scratch, mountPath: /var/lib/millrace}
    - {name: tmp, mountPath: /tmp}
    {{- range $name, $_ := $secrets }}
    - {name: {{ $name }}, mountPath: /etc/millrace/{{ $name }}, readOnly: true}
    {{- end }}
    {{- range .values.extraVolumeMounts }}
    - {{ toJson . }}
    {{- end }}
pod:
  serviceAccountName: {{ include "millrace.serviceAccountName" . | quote }}
  terminationGracePeriodSeconds: {{ int .values.terminationGracePeriodSeconds }}
  volumes:
    - {name: settings, configMap: {name: {{ include "millrace.name" (list $root "settings") }}}}
    - {{ merge (dict "name" "scratch") (.values.scratch | default (dict "emptyDir" dict)) | toJson }}
    - {name: tmp, emptyDir: {}}
    {{- range $name, $source := $secrets }}
    - {name: {{ $name }}, secret: {{ toJson $source }}}
    {{- end }}
    {{- range .values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* An outage makes a program unready. It is restarted only if it stops answering. */}}
{{- define "millrace.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 10
  failureThreshold: 6
{{- /* Four misses outlast a change of leader, during which no dispatcher is ready. */}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 3
  failureThreshold: 4
{{- end }}

{{- define "millrace.serviceAccountName" -}}
{{- $account := .values.serviceAccount }}
{{- $account.name | default (ternary (include "millrace.name" (list .root (.suffix | default .component))) "default" $account.create) }}
{{- end }}

{{- define "millrace.serviceAccount" -}}
{{- if .values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata := include "millrace.metadata" (merge (dict "annotations" .values.serviceAccount.annotations) .) | fromYaml }}
  {{- set $metadata "name" (include "millrace.serviceAccountName" .) | toYaml | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
{{- end }}

{{/* Takes what millrace.program does, and replicas unless something else sets them. */}}
{{- define "millrace.deployment" -}}
{{- $pod := dict "user" 65532 "own" (include "millrace.program" .) "checksum" (include "millrace.settings" .root) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "millrace.metadata" . | nindent 2 }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {{- include "millrace.selector" . | nindent 6 }}
  template: {{- include "millrace.podTemplate" (merge $pod .) | nindent 4 }}
{{- include "millrace.serviceAccount" . }}
{{- include "millrace.disruptionBudget" (merge (dict "budget" .values.podDisruptionBudget) .) }}
{{- end }}
