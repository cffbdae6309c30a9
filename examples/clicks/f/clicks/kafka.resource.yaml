resource_type: kafka
value:
  brokers: $var:f/clicks/brokers
  security: {label: PLAINTEXT}
