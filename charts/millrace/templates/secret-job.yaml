{{- define "millrace.secretPod" -}}
container:
  args: [python3, -c, {{ .Files.Get "files/secret.py" | toJson }}]
  env:
    - {name: ACCOUNT_DIR, value: /var/run/secrets/kubernetes.io/serviceaccount}
    - {name: SECRET_METADATA, value: {{ include "millrace.secretMetadata" . | fromYaml | toJson | quote }}}
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}
pod:
  restartPolicy: Never
  serviceAccountName: {{ include "millrace.name" (list . "make-secret") }}
  automountServiceAccountToken: true
{{- end }}

{{- if not (or .Values.existingSecret (include "millrace.seesCluster" .)) }}
{{- /* Argo CD must run this before it prunes. To other tools these are plain objects, and the pods wait for the Secret. */}}
{{- $part := dict "root" . "component" "make-secret" }}
{{- $access := merge (dict "annotations" (dict "argocd.argoproj.io/hook" "PreSync" "argocd.argoproj.io/sync-wave" "-1")) $part }}
{{- $name := include "millrace.name" (list . "make-secret") }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "millrace.metadata" $access | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "millrace.metadata" $access | nindent 2 }}
rules:
  {{- /* Kubernetes cannot limit create to one name. */}}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, patch], resourceNames: [{{ include "millrace.secretName" . | quote }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "millrace.metadata" $access | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
{{- $values := merge (deepCopy (.Values.secretJob | default dict)) (deepCopy (pick .Values.dispatcher "nodeSelector" "tolerations" "priorityClassName")) }}
{{- $template := include "millrace.podTemplate" (merge (dict "values" $values "user" 65532 "own" (include "millrace.secretPod" .)) $part) }}
{{- /* A Job's pod cannot be changed, so another pod gets another Job. */}}
{{- $suffix := printf "make-secret-%s" (sha256sum $template | trunc 8) }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "millrace.metadata" (merge (dict "suffix" $suffix "annotations" (dict "argocd.argoproj.io/hook" "PreSync")) $part) | nindent 2 }}
spec:
  ttlSecondsAfterFinished: 600
  template: {{- $template | nindent 4 }}
{{- end }}
