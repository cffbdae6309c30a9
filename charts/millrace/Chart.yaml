apiVersion: v2
name: millrace
description: Runs a folder of annotated scripts as a data pipeline, with a dispatcher and workers on NATS JetStream
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
keywords: [pipelines, ducklake, duckdb, nats]
