# A small fleet on one machine; see docs/deploying.md. Only the API is published, and only on loopback.
name: millrace

x-program: &program
  image: millrace:compose
  pull_policy: never
  restart: unless-stopped
  depends_on: [nats, postgres, minio]
  configs:
    - {source: settings, target: /etc/millrace/millrace.yaml}

x-connections: &connections
  MILLRACE_CONFIG: /etc/millrace/millrace.yaml
  MILLRACE_WORK_DIR: /var/lib/millrace/work
  MILLRACE_NATS: nats://nats:4222
  MILLRACE_NATS_USER: millrace
  MILLRACE_NATS_PASSWORD: &password ${SERVERS_PASSWORD:?put one in .env, as docs/deploying.md shows}
  MILLRACE_SECRET_KEYS: ${MILLRACE_SECRET_KEYS:?put one in .env, as docs/deploying.md shows}
  SERVERS_PASSWORD: *password

services:
  dispatcher:
    <<: *program
    build: .
    pull_policy: build
    command: [dispatcher, --listen=0.0.0.0:8080]
    environment:
      <<: *connections
      MILLRACE_TOKEN: ${MILLRACE_TOKEN:?put one in .env, as docs/deploying.md shows}
    ports: ["127.0.0.1:8080:8080"]
    mem_limit: 2g
    healthcheck: &ready
      test: [CMD, curl, --fail, --silent, "http://localhost:8080/readyz"]
      interval: 5s
      start_period: 1m

  worker:
    <<: *program
    # The dispatcher builds the image, and must outlast a worker that is finishing its jobs.
    depends_on: [dispatcher]
    command: [worker, --tags=default, --slots=4, --listen=0.0.0.0:8080]
    environment: *connections
    scale: 2
    mem_limit: 4g
    stop_grace_period: 10m
    healthcheck: *ready

  nats:
    image: nats:2.15.3-alpine
    restart: unless-stopped
    command: [nats-server, --config, /etc/nats/nats.conf]
    environment:
      # NATS parses a variable's value, and takes one that starts with a digit for a number.
      QUOTED_PASSWORD: '"${SERVERS_PASSWORD}"'
    configs:
      - {source: nats, target: /etc/nats/nats.conf}
    volumes: ["nats:/data"]

  postgres:
    image: postgres:17-bookworm
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment: {POSTGRES_USER: millrace, POSTGRES_DB: millrace, POSTGRES_PASSWORD: *password}
    volumes: ["postgres:/var/lib/postgresql/data"]

  # The S3 server keeps the name that it had as MinIO, so that an upgrade replaces that container and finds its volume.
  minio:
    image: ghcr.io/versity/versitygw:v1.8.0
    restart: unless-stopped
    depends_on:
      s3-volume: {condition: service_completed_successfully}
    entrypoint: [versitygw, --quiet, --keep-alive, "--port=0.0.0.0:9000", posix, /data/_versitygw/buckets]
    environment: {ROOT_ACCESS_KEY: millrace, ROOT_SECRET_KEY: *password}
    volumes: ["minio:/data"]

  # Makes the bucket, and imports what MinIO left on the volume.
  s3-volume:
    image: millrace:compose
    pull_policy: never
    # The volume belongs to root, as whom both servers run.
    user: "0:0"
    command: [millrace, prepare-s3-volume, /data/_versitygw, millrace, --minio=/data]
    volumes: ["minio:/data"]

configs:
  settings:
    content: |
      storages:
        default: {bucket: millrace, region: us-east-1, endpoint: "http://minio:9000", access_key: millrace, secret_key: "$${SERVERS_PASSWORD}"}
      lakes:
        main: {catalog: "postgres://millrace:$${SERVERS_PASSWORD}@postgres:5432/millrace?sslmode=disable"}
  nats:
    content: |
      listen: "0.0.0.0:4222"
      authorization {user: millrace, password: $$QUOTED_PASSWORD}
      jetstream {store_dir: "/data", sync_interval: always}

volumes: {nats: {}, postgres: {}, minio: {}}
