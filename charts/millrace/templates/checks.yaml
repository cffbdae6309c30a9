{{- /* What values.schema.json cannot say clearly. This file makes no object. */}}
{{- $v := .Values }}
{{- $nats := $v.external.nats }}
{{- if and $v.nats.enabled (or $nats.url $nats.existingSecret $nats.tls.existingSecret (ne $nats.auth "none")) }}
{{- fail "external.nats is set, and so is the bundled NATS. Set nats.enabled=false." }}
{{- else if not (or $v.nats.enabled $nats.url) }}
{{- fail "nats.enabled is false, so there is no NATS. Set external.nats.url." }}
{{- else if and (ne $nats.auth "none") (not $nats.existingSecret) }}
{{- fail (printf "external.nats.auth is %s. Name the Secret that holds it in external.nats.existingSecret." $nats.auth) }}
{{- else if and (eq $nats.auth "none") $nats.existingSecret }}
{{- fail "external.nats.existingSecret would not be read. Set external.nats.auth to password, token, creds or nkey." }}
{{- else if and $nats.tls.clientCertificate (not $nats.tls.existingSecret) }}
{{- fail "external.nats.tls.clientCertificate needs external.nats.tls.existingSecret." }}
{{- end }}

{{- if $v.nats.enabled }}
{{- $wanted := int $v.nats.replicas }}
{{- if eq $wanted 2 }}
{{- fail "nats.replicas cannot be 2, as a cluster keeps three copies of each stream. Use 1, or at least 3." }}
{{- end }}
{{- with lookup "v1" "ConfigMap" .Release.Namespace (include "millrace.name" (list . "nats")) }}
{{- if ne (contains "cluster {" (get .data "nats.conf")) (gt $wanted 1) }}
{{- fail "nats.replicas cannot change between one server and a cluster, as the streams would not follow. See \"Moving to other servers\" in docs/deploying.md." }}
{{- end }}
{{- end }}
{{- end }}

{{- $catalogs := compact (list $v.postgres.enabled $v.external.postgres.existingSecret (dig "lakes" "main" "catalog" "" $v.settings)) }}
{{- if ne (len $catalogs) 1 }}
{{- fail (printf "The lake main needs one catalog, and has %d. Set exactly one of postgres.enabled, external.postgres.existingSecret and settings.lakes.main.catalog." (len $catalogs)) }}
{{- end }}
{{- $storages := compact (list $v.minio.enabled $v.external.s3.bucket (dig "storages" "default" "" $v.settings)) }}
{{- if ne (len $storages) 1 }}
{{- fail (printf "There must be one default storage, and there are %d. Set exactly one of minio.enabled, external.s3.bucket and settings.storages.default." (len $storages)) }}
{{- end }}
{{- with $v.external.s3 }}
{{- if and (not .bucket) (or .prefix .region .endpoint .existingSecret) }}{{ fail "external.s3 has no bucket. Set external.s3.bucket." }}{{ end }}
{{- end }}
{{- range $name, $lake := (include "millrace.settings" . | fromYaml).lakes }}
{{- if not (regexMatch "^(postgres(ql)?://|\\$\\{)" (dig "catalog" "" ($lake | default dict))) }}
{{- fail (printf "The lake %s would have a catalog in each pod. Set settings.lakes.%s.catalog to a postgres:// URL." $name $name) }}
{{- end }}
{{- end }}
{{- if $v.settings.email }}
{{- fail "settings.email would have no port in the Service. Set dispatcher.mail.enabled in its place." }}
{{- end }}

{{- $accounts := list }}
{{- if $v.dispatcher.serviceAccount.create }}{{ $accounts = list $v.dispatcher.serviceAccount.name }}{{ end }}
{{- range $name, $group := include "millrace.workerGroups" . | fromYaml }}
{{- with $group.autoscaling }}
{{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) }}
{{- fail (printf "workerGroups.%s.autoscaling has minReplicas %v above maxReplicas %v." $name .minReplicas .maxReplicas) }}
{{- end }}
{{- end }}
{{- with $group.serviceAccount }}
{{- if and .create .name (has .name $accounts) }}
{{- fail (printf "The service account %s would be created twice. Set workerGroups.%s.serviceAccount.create=false." .name $name) }}
{{- else if .create }}{{ $accounts = append $accounts .name }}{{ end }}
{{- end }}
{{- end }}

{{- if and $v.ingress.enabled (not $v.ingress.hosts) }}
{{- fail "ingress.enabled needs at least one name in ingress.hosts." }}
{{- end }}
