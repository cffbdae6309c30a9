{{- define "millrace.fullname" -}}
{{- $chart := .Values.nameOverride | default .Chart.Name }}
{{- .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-%s" .Release.Name $chart) (contains $chart .Release.Name)) }}
{{- end }}

{{/* Takes the root and a suffix. StatefulSets and KEDA lengthen a name, so it has at most 52 characters; a hash keeps long ones apart. */}}
{{- define "millrace.name" -}}
{{- $name := printf "%s-%s" (include "millrace.fullname" (first .)) (last .) }}
{{- if gt (len $name) 52 }}{{ printf "%s-%s" (trunc 43 $name | trimSuffix "-") (sha256sum $name | trunc 8) }}{{ else }}{{ $name }}{{ end }}
{{- end }}

{{/* Takes the root and the suffix of a Service. */}}
{{- define "millrace.host" -}}
{{ include "millrace.name" . }}.{{ (first .).Release.Namespace }}.svc.{{ (first .).Values.clusterDomain }}
{{- end }}

{{- define "millrace.secretName" -}}
{{ .Values.existingSecret | default (include "millrace.name" (list . "secrets")) }}
{{- end }}

{{/* Takes the root and a key of the release's Secret. */}}
{{- define "millrace.secretValue" -}}
{valueFrom: {secretKeyRef: {name: {{ include "millrace.secretName" (first .) | quote }}, key: {{ last . }}}}}
{{- end }}

{{- define "millrace.image" -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag }}{{ end }}
{{- end }}

{{/* These three take a part: a dict of root, and as needed component, group and suffix. */}}
{{- define "millrace.selector" -}}
app.kubernetes.io/name: {{ .root.Values.nameOverride | default .root.Chart.Name | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- with .group }}
millrace/worker-group: {{ quote . }}
{{- end }}
{{- end }}

{{- define "millrace.labels" -}}
{{- $own := include "millrace.selector" . | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service }}
{{- $_ = set $own "app.kubernetes.io/version" .root.Chart.AppVersion }}
{{- $_ = set $own "helm.sh/chart" (printf "%s-%s" .root.Chart.Name .root.Chart.Version | replace "+" "_") }}
{{- merge $own (.labels | default dict) .root.Values.commonLabels | toYaml }}
{{- end }}

{{- define "millrace.metadata" -}}
name: {{ include "millrace.name" (list .root (.suffix | default .component)) }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- include "millrace.labels" . | nindent 2 }}
{{- with .annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The groups, each filled in from workerDefaults. */}}
{{- define "millrace.workerGroups" -}}
{{- $groups := dict }}
{{- range $name, $own := .Values.workerGroups }}
{{- if kindIs "map" $own }}
{{- $group := mergeOverwrite (deepCopy $.Values.workerDefaults) (deepCopy $own) }}
{{- $_ := set $groups $name (set $group "tags" ($group.tags | default (list $name))) }}
{{- end }}
{{- end }}
{{- toYaml $groups }}
{{- end }}
