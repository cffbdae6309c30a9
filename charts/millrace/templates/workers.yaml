{{- define "millrace.workerContainer" -}}
args:
  - worker
  - --config=/etc/millrace/settings/millrace.yaml
  - --work-dir=/var/lib/millrace/work
  - --log-level={{ .root.Values.logLevel }}
  - --listen=0.0.0.0:9090
  - {{ printf "--tags=%s" (join "," .values.tags) | quote }}
  - --slots={{ int .values.slots }}
env:
  MILLRACE_NAME: {valueFrom: {fieldRef: {fieldPath: metadata.name}}}
ports:
  - {name: metrics, containerPort: 9090}
{{ include "millrace.probes" . }}
{{- end }}

{{- $workers := dict "root" . "component" "worker" "suffix" "workers" "labels" (dict "millrace/metrics" "true") }}
apiVersion: v1
kind: Service
metadata: {{- include "millrace.metadata" $workers | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "millrace.selector" $workers | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}

{{- range $name, $group := include "millrace.workerGroups" . | fromYaml }}
{{- $part := dict "root" $ "component" "worker" "group" $name "suffix" (printf "worker-%s" $name) "values" $group }}
{{- $_ := set $part "container" (include "millrace.workerContainer" $part) }}
{{- /* An upgrade must not undo what the autoscaler has chosen. */}}
{{- if not $group.autoscaling.enabled }}{{ $_ = set $part "replicas" $group.replicas }}{{ end }}
---
{{ include "millrace.deployment" $part }}
{{- with $group.autoscaling }}
{{- if .enabled }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "millrace.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "millrace.name" (list $ $part.suffix) }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  pollingInterval: {{ int .pollingInterval }}
  cooldownPeriod: {{ int .cooldownPeriod }}
  {{- with .behavior }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{ toJson . }}
  {{- end }}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://{{ include "millrace.host" (list $ "metrics") }}:9090/demand?tags={{ join "," $group.tags | urlquery }}
        format: json
        valueLocation: jobs
        targetValue: {{ int $group.slots | quote }}
        activationTargetValue: "0"
{{- end }}
{{- end }}
{{- end }}
