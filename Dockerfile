# One image for millrace, dispatcher and worker. The first argument chooses the program.
FROM golang:1.26-bookworm AS build
ENV GOTOOLCHAIN=auto
# pip fetches the extensions' wheels if DuckDB's own repository cannot be reached.
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip
WORKDIR /source
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN scripts/fill-image.sh programs /opt/millrace
ARG MILLRACE_EXTENSION_SOURCE
RUN scripts/fill-image.sh parts /opt/millrace

FROM debian:bookworm-slim
RUN --mount=source=scripts/fill-image.sh,target=/fill-image.sh /fill-image.sh system
COPY --from=build /opt/millrace /opt/millrace
ENV PATH=/opt/millrace/bin:/usr/local/bin:/usr/bin:/bin
ENV HOME=/var/lib/millrace
ENV LANG=C.UTF-8
USER 65532:65532
WORKDIR /var/lib/millrace
ENTRYPOINT ["tini", "--"]
CMD ["millrace", "--help"]
