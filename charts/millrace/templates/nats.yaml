{{- define "millrace.natsHosts" -}}
{{- $hosts := list }}
{{- range until (int .Values.nats.replicas) }}
{{- $hosts = append $hosts (printf "%s-%d.%s" (include "millrace.name" (list $ "nats")) . (include "millrace.host" (list $ "nats"))) }}
{{- end }}
{{- toJson $hosts }}
{{- end }}

{{- define "millrace.natsConfig" -}}
server_name: $SERVER_NAME
listen: "0.0.0.0:4222"
http: "0.0.0.0:8222"
authorization {
  user: millrace
  password: $QUOTED_PASSWORD
}
jetstream {
  store_dir: "/data"
  # Otherwise a write is acknowledged before it is on the disk.
  sync_interval: always
}
{{- if gt (int .Values.nats.replicas) 1 }}
cluster {
  name: millrace
  listen: "0.0.0.0:6222"
  no_advertise: true
  authorization {
    user: route
    password: $QUOTED_PASSWORD
  }
  routes: $ROUTES
}
{{- end }}
{{- end }}

{{- define "millrace.natsPod" -}}
{{- $routes := list }}
{{- range include "millrace.natsHosts" . | fromJsonArray }}{{ $routes = append $routes (printf "nats://route:$(PASSWORD)@%s:6222" .) }}{{ end -}}
container:
  command: [nats-server, --config, /etc/nats/nats.conf]
  env:
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {{ merge (dict "name" "PASSWORD") (include "millrace.secretValue" (list . "nats-password") | fromYaml) | toJson }}
    {{- /* NATS parses a variable's value, and takes one that starts with a digit for a number. */}}
    - {name: SERVER_NAME, value: '"$(POD_NAME)"'}
    - {name: QUOTED_PASSWORD, value: '"$(PASSWORD)"'}
    - {name: ROUTES, value: {{ toJson $routes | quote }}}
  ports:
    - {name: client, containerPort: 4222}
    - {name: cluster, containerPort: 6222}
    - {name: monitor, containerPort: 8222}
  {{- /* Only the first waits for the streams to catch up, which paces a rolling restart. */}}
  startupProbe:
    httpGet: {path: /healthz, port: monitor}
    periodSeconds: 5
    timeoutSeconds: 5
    failureThreshold: 180
  livenessProbe:
    httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
    periodSeconds: 30
    timeoutSeconds: 5
  readinessProbe:
    httpGet: {path: "/healthz?js-server-only=true", port: monitor}
    timeoutSeconds: 5
  volumeMounts:
    - {name: config, mountPath: /etc/nats, readOnly: true}
    - {name: data, mountPath: /data}
pod:
  terminationGracePeriodSeconds: 60
  volumes:
    - {name: config, configMap: {name: {{ include "millrace.name" (list . "nats") }}}}
{{- end }}

{{- if .Values.nats.enabled }}
{{- $config := include "millrace.natsConfig" . }}
{{- $part := dict "root" . "component" "nats" "values" .Values.nats "user" 1000 "own" (include "millrace.natsPod" .) "checksum" $config }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "millrace.metadata" $part | nindent 2 }}
data:
  nats.conf: | {{- $config | nindent 4 }}
---
{{ include "millrace.server" $part }}
{{- include "millrace.disruptionBudget" (set $part "budget" (dict "enabled" (gt (int .Values.nats.replicas) 1) "maxUnavailable" 1)) }}
{{- end }}
