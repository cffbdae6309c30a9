{{- /*
The bundled S3 server. It keeps the name minio, since its volume, its address and its password are found by that name.
*/}}
{{- define "millrace.minioImage" -}}
{repository: quay.io/minio/minio, tag: RELEASE.2025-09-07T16-13-09Z, pullPolicy: IfNotPresent, digest: ""}
{{- end }}

{{/* Values that were written for MinIO need MinIO. Its first default image is no such choice: --reuse-values carries it over. */}}
{{- define "millrace.s3Server" -}}
{{- $default := include "millrace.minioImage" . | fromYaml }}
{{- $hasOwnImage := not (deepEqual (merge (deepCopy (.Values.minio.image | default dict)) $default) $default) }}
{{- $container := (.Values.minio.merge | default dict).container | default dict }}
{{- $hasOwnProgram := not (empty (pick $container "image" "command" "args" "envFrom")) }}
{{- $namesMinIO := toJson .Values.minio.merge | lower | contains "minio" }}
{{- .Values.minio.server | default (ternary "minio" "versitygw" (or $hasOwnImage $hasOwnProgram $namesMinIO)) }}
{{- end }}

{{- define "millrace.gatewayPod" -}}
initContainer:
  name: prepare
  image: {{ include "millrace.image" (merge (deepCopy .Values.image) (dict "tag" .Chart.AppVersion)) | quote }}
  imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
  args: [millrace, prepare-s3-volume, /data/_versitygw, millrace, --minio=/data/drive]
container:
  command: [versitygw, --quiet, --keep-alive, "--port=0.0.0.0:9000", posix, /data/_versitygw/buckets]
  env:
    - {name: ROOT_ACCESS_KEY, value: millrace}
    - {{ merge (dict "name" "ROOT_SECRET_KEY") (include "millrace.secretValue" (list . "minio-password") | fromYaml) | toJson }}
  ports:
    - {name: s3, containerPort: 9000}
  startupProbe:
    tcpSocket: {port: s3}
    periodSeconds: 2
    failureThreshold: 150
  livenessProbe:
    tcpSocket: {port: s3}
    periodSeconds: 30
    timeoutSeconds: 5
  readinessProbe:
    tcpSocket: {port: s3}
    timeoutSeconds: 5
  volumeMounts:
    - {name: data, mountPath: /data}
    - {name: tmp, mountPath: /tmp}
pod:
  volumes:
    - {name: tmp, emptyDir: {}}
{{- end }}

{{- define "millrace.minioPod" -}}
container:
  {{- /* On a single drive, a folder is a bucket. */}}
  command:
    - sh
    - -c
    - |
      if [ -e /data/_versitygw/imported ]; then
        echo "The gateway has served this volume, and MinIO would lack its objects. Set minio.server=versitygw, and name a mirror in minio.gatewayImage."
        exit 1
      fi
      mkdir -p /data/drive/millrace && exec minio server --quiet --address 0.0.0.0:9000 --certs-dir /tmp/certs /data/drive
  env:
    - {name: MINIO_ROOT_USER, value: millrace}
    - {{ merge (dict "name" "MINIO_ROOT_PASSWORD") (include "millrace.secretValue" (list . "minio-password") | fromYaml) | toJson }}
    - {name: MINIO_BROWSER, value: "off"}
    - {name: MINIO_UPDATE, value: "off"}
    - {name: MINIO_CALLHOME_ENABLE, value: "off"}
    - {name: HOME, value: /tmp}
  ports:
    - {name: s3, containerPort: 9000}
  startupProbe:
    httpGet: {path: /minio/health/live, port: s3}
    periodSeconds: 2
    failureThreshold: 150
  livenessProbe:
    httpGet: {path: /minio/health/live, port: s3}
    periodSeconds: 30
    timeoutSeconds: 5
  readinessProbe:
    httpGet: {path: /minio/health/ready, port: s3}
    timeoutSeconds: 5
  volumeMounts:
    - {name: data, mountPath: /data}
    - {name: tmp, mountPath: /tmp}
pod:
  volumes:
    - {name: tmp, emptyDir: {}}
{{- end }}

{{- if .Values.minio.enabled }}
{{- $image := include "millrace.minioImage" . | fromYaml | merge (deepCopy (.Values.minio.image | default dict)) }}
{{- $own := include "millrace.minioPod" . }}
{{- if eq (include "millrace.s3Server" .) "versitygw" }}
{{- /* --reuse-values leaves out this chart's defaults. */}}
{{- $image = merge (deepCopy (.Values.minio.gatewayImage | default dict)) (dict "repository" "ghcr.io/versity/versitygw" "tag" "v1.8.0") }}
{{- $own = include "millrace.gatewayPod" . }}
{{- end }}
{{ include "millrace.server" (dict "root" . "component" "minio" "values" (set (deepCopy .Values.minio) "image" $image) "user" 1000 "own" $own) }}
{{- end }}
