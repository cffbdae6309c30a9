# KAFKA_BROKERS lists the cluster's addresses, such as 127.0.0.1:9092.
variables:
  f/clicks/brokers: "${KAFKA_BROKERS}"
