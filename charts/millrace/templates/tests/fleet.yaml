{{- define "millrace.testContainer" -}}
args:
  - sh
  - -ec
  - |
    curl --fail --silent --show-error http://{{ include "millrace.host" (list . "metrics") }}:9090/readyz
    millrace doctor --config /etc/millrace/settings/millrace.yaml
    {{- /* A certificate is seldom valid for the Service's own name. */}}
    {{- if not .Values.dispatcher.tls.existingSecret }}
    workers="$(millrace workers --server http://{{ include "millrace.host" (list . "dispatcher") }}:{{ .Values.dispatcher.service.port }})"
    echo "$workers"
    {{- range $name, $group := include "millrace.workerGroups" . | fromYaml }}
    {{- if gt (int (ternary $group.autoscaling.minReplicas $group.replicas $group.autoscaling.enabled)) 0 }}
    echo "$workers" | grep -q '^{{ include "millrace.name" (list $ (printf "worker-%s" $name)) }}-[^ ]* *ready' || { echo "The group {{ $name }} has no ready worker."; exit 1; }
    {{- end }}
    {{- end }}
    {{- end }}
env:
  MILLRACE_TOKEN: {{ include "millrace.secretValue" (list . "token") }}
{{- end }}

{{- /* It has the dispatcher's account, variables and volumes, to reach the storage as that does. */}}
{{- $values := omit .Values.dispatcher "merge" "scratch" "affinity" "topologySpreadConstraints" }}
{{- $own := include "millrace.program" (dict "root" . "component" "dispatcher" "values" $values "container" (include "millrace.testContainer" .)) }}
{{- $_ := set $values "merge" (dict "pod" (merge (dict "restartPolicy" "Never") (deepCopy (.Values.dispatcher.merge.pod | default dict)))) }}
{{- $part := dict "root" . "component" "test" "values" $values "user" 65532 "own" $own "labels" $values.podLabels }}
{{- $_ = set $part "annotations" (dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation") }}
apiVersion: v1
kind: Pod
metadata: {{- include "millrace.metadata" $part | nindent 2 }}
spec: {{- include "millrace.podSpec" $part | nindent 2 }}
