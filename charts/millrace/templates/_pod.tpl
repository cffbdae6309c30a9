{{/*
The metadata and spec of any pod. Besides a part's keys it takes:
  values     the part's section of the values
  user       the id to run as
  own        YAML with the part's container, any initContainer, and its own fields of the pod's spec under pod
  checksum   text whose change replaces the pod
*/}}
{{- define "millrace.podTemplate" -}}
{{- $annotations := deepCopy (.values.podAnnotations | default dict) }}
{{- with .checksum }}{{ $_ := set $annotations "checksum/config" (sha256sum .) }}{{ end -}}
metadata:
  labels: {{- merge (include "millrace.selector" . | fromYaml) (.values.podLabels | default dict) .root.Values.commonLabels | toYaml | nindent 4 }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec: {{- include "millrace.podSpec" . | nindent 2 }}
{{- end }}

{{- define "millrace.podSpec" -}}
{{- $own := fromYaml .own }}
{{- with $own.Error }}{{ fail . }}{{ end }}
{{- $last := .values.merge | default dict }}
{{- $container := mergeOverwrite (include "millrace.containerBase" . | fromYaml) $own.container (deepCopy ($last.container | default dict)) }}
{{- $pod := mergeOverwrite (include "millrace.podBase" . | fromYaml) $own.pod (dict "containers" (list $container)) }}
{{- range $key := list "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
{{- with get $.values $key }}{{ $_ := set $pod $key . }}{{ end }}
{{- end }}
{{- $pod = mergeOverwrite (deepCopy $pod) (deepCopy ($last.pod | default dict)) }}
{{- /* It makes the container's files, so it needs the same user and mounts, and comes after any that the values add. */}}
{{- with $own.initContainer }}
{{- $shared := pick $container "securityContext" "volumeMounts" "resources" "terminationMessagePolicy" }}
{{- $_ := set $pod "initContainers" (append ($pod.initContainers | default list) (merge . $shared)) }}
{{- end }}
{{- toYaml $pod }}
{{- end }}

{{- define "millrace.containerBase" -}}
{{- $image := .values.image | default (merge (deepCopy .root.Values.image) (dict "tag" .root.Chart.AppVersion)) -}}
name: {{ .component }}
image: {{ include "millrace.image" $image | quote }}
imagePullPolicy: {{ $image.pullPolicy | default "IfNotPresent" }}
resources: {{ .values.resources | default dict | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "millrace.podBase" -}}
automountServiceAccountToken: false
{{- /* The variables for a Service named millrace-something would start as those of our flags do. */}}
enableServiceLinks: false
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ .user }}
  runAsGroup: {{ .user }}
  fsGroup: {{ .user }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "millrace.selector" . | nindent 8 }}
{{- end }}

{{/* Turns a map of variables into a container's list. */}}
{{- define "millrace.envList" -}}
{{- $list := list }}
{{- range $name, $value := . }}
{{- if kindIs "map" $value }}
{{- $list = append $list (merge (dict "name" $name) $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{- $list = append $list (dict "name" $name "value" (ternary $value (toJson $value) (kindIs "string" $value))) }}
{{- end }}
{{- end }}
{{- toJson $list }}
{{- end }}

{{- define "millrace.disruptionBudget" -}}
{{- if .budget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "millrace.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .budget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "millrace.selector" . | nindent 6 }}
{{- end }}
{{- end }}

{{/* A bundled server: a headless Service with the given ports, and a StatefulSet whose volume is named data. */}}
{{- define "millrace.server" -}}
apiVersion: v1
kind: Service
metadata: {{- include "millrace.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  {{- /* A NATS cluster must find its members before any is ready, and every client tries again. */}}
  publishNotReadyAddresses: true
  selector: {{- include "millrace.selector" . | nindent 4 }}
  ports:
    {{- range (fromYaml .own).container.ports }}
    - {name: {{ .name }}, port: {{ .containerPort }}, targetPort: {{ .name }}}
    {{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "millrace.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "millrace.name" (list .root .component) }}
  replicas: {{ .values.replicas | default 1 }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "millrace.selector" . | nindent 6 }}
  template: {{- include "millrace.podTemplate" . | nindent 4 }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .values.persistence.size }}}
{{- end }}
