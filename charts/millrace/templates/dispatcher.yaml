{{- define "millrace.dispatcherContainer" -}}
args:
  - dispatcher
  - --config=/etc/millrace/settings/millrace.yaml
  - --work-dir=/var/lib/millrace/work
  - --log-level={{ .Values.logLevel }}
  - --listen=0.0.0.0:8080
  - --metrics-listen=0.0.0.0:9090
  {{- if .Values.dispatcher.tls.existingSecret }}
  - --tls-cert=/etc/millrace/tls/tls.crt
  - --tls-key=/etc/millrace/tls/tls.key
  {{- end }}
  {{- if .Values.dispatcher.acceptEmptyLog }}
  - --accept-empty-log
  {{- end }}
env:
  MILLRACE_TOKEN: {{ include "millrace.secretValue" (list . "token") }}
ports:
  - {name: api, containerPort: 8080}
  - {name: metrics, containerPort: 9090}
  {{- if .Values.dispatcher.mail.enabled }}
  - {name: mail, containerPort: 2525}
  {{- end }}
{{- /* Requests keep coming until every node has heard that the pod is leaving. */}}
lifecycle:
  preStop:
    exec: {command: [sleep, "5"]}
{{ include "millrace.probes" . }}
{{- end }}

{{- $values := .Values.dispatcher }}
{{- $part := dict "root" . "component" "dispatcher" }}
{{- $secrets := dict }}
{{- with $values.tls.existingSecret }}{{ $_ := set $secrets "tls" (dict "secretName" .) }}{{ end }}
{{ include "millrace.deployment" (merge (dict "values" $values "replicas" $values.replicas "secrets" $secrets "container" (include "millrace.dispatcherContainer" .)) $part) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "millrace.metadata" (merge (dict "annotations" $values.service.annotations) $part) | nindent 2 }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "millrace.selector" $part | nindent 4 }}
  ports:
    - {name: api, port: {{ $values.service.port }}, targetPort: api, appProtocol: {{ if $values.tls.existingSecret }}https{{ else }}http{{ end }}}
    {{- if $values.mail.enabled }}
    - {name: mail, port: {{ $values.mail.port }}, targetPort: mail}
    {{- end }}
---
{{- /* These need no token, so they stay inside the cluster whatever the type of the other Service. */}}
apiVersion: v1
kind: Service
metadata: {{- include "millrace.metadata" (merge (dict "suffix" "metrics" "labels" (dict "millrace/metrics" "true")) $part) | nindent 2 }}
spec:
  selector: {{- include "millrace.selector" $part | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
