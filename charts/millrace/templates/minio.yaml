{{- define "millrace.minioPod" -}}
container:
  {{- /* On a single drive, a folder is a bucket. */}}
  command: [sh, -c, "mkdir -p /data/drive/millrace && exec minio server --quiet --address 0.0.0.0:9000 --certs-dir /tmp/certs /data/drive"]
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
{{ include "millrace.server" (dict "root" . "component" "minio" "values" .Values.minio "user" 1000 "own" (include "millrace.minioPod" .)) }}
{{- end }}
