{{- define "millrace.postgresPod" -}}
container:
  args: [postgres, -c, max_connections={{ int .Values.postgres.maxConnections }}]
  env:
    - {name: POSTGRES_USER, value: millrace}
    - {name: POSTGRES_DB, value: millrace}
    - {{ merge (dict "name" "POSTGRES_PASSWORD") (include "millrace.secretValue" (list . "postgres-password") | fromYaml) | toJson }}
    {{- /* The top of a volume belongs to root, and may hold lost+found. */}}
    - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
  ports:
    - {name: postgres, containerPort: 5432}
  {{- /* The image sets the database up with a server that has no port. */}}
  startupProbe:
    tcpSocket: {port: postgres}
    periodSeconds: 2
    failureThreshold: 150
  livenessProbe:
    tcpSocket: {port: postgres}
    periodSeconds: 30
    timeoutSeconds: 5
  readinessProbe:
    exec: {command: [pg_isready, --username=millrace]}
    timeoutSeconds: 5
  volumeMounts:
    - {name: data, mountPath: /var/lib/postgresql/data}
    - {name: socket, mountPath: /var/run/postgresql}
    - {name: shared-memory, mountPath: /dev/shm}
    - {name: tmp, mountPath: /tmp}
pod:
  terminationGracePeriodSeconds: 60
  volumes:
    - {name: socket, emptyDir: {}}
    - {name: shared-memory, emptyDir: {medium: Memory}}
    - {name: tmp, emptyDir: {}}
{{- end }}

{{- if .Values.postgres.enabled }}
{{ include "millrace.server" (dict "root" . "component" "postgres" "values" .Values.postgres "user" 999 "own" (include "millrace.postgresPod" .)) }}
{{- end }}
