"""Sends two orders and a tombstone to each of three topics, through Confluent's own serializers."""

import json
import sys
from datetime import date, datetime, timezone
from decimal import Decimal

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

broker, url, account, avro_topic, protobuf_topic, json_topic = sys.argv[1:]
registry, reader = (SchemaRegistryClient.new_client({"url": url, "basic.auth.user.info": account}) for _ in range(2))
producer = Producer({"bootstrap.servers": broker, "enable.metrics.push": False})
placed = datetime(2026, 3, 30, 12, 0, 0, 123456, timezone.utc)


def send(topic, keys, values, key, value):
    headers = []
    producer.produce(
        topic,
        key=keys(key, SerializationContext(topic, MessageField.KEY, headers)),
        value=values(value, SerializationContext(topic, MessageField.VALUE, headers)),
        headers=headers,
    )


def send_all(topic, serializer, keys, key, paid, unpaid):
    prefixed = serializer(registry, {})
    # srfake tells a schema's GUID only to a client that looks the schema up.
    in_header = serializer(reader, {"schema.id.serializer": header_schema_id_serializer, "auto.register.schemas": False})
    send(topic, keys, prefixed, key, paid)
    send(topic, keys, in_header, key, unpaid)
    send(topic, keys, prefixed, key, None)


avro_schema = json.dumps({"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "long"},
    {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
    {"name": "note", "type": ["null", "string"]},
    {"name": "total", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 9}},
    {"name": "placed", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "due", "type": {"type": "int", "logicalType": "date"}},
    {"name": "seal", "type": "bytes"},
]})
order = {"id": 2**53 + 1, "state": "PAID", "note": "Zoë", "total": Decimal("12345678901234567890.123456789"), "placed": placed, "due": date(2026, 4, 1), "seal": b"\0\xff"}
send_all(avro_topic, lambda client, conf: AvroSerializer(client, avro_schema, conf=conf), AvroSerializer(registry, '"string"'), "k1",
         order, {**order, "id": 2, "state": "NEW", "note": None})

pool = descriptor_pool.Default()
for file in (
    'name: "address.proto" package: "shop" syntax: "proto3" message_type {name: "Address" field {name: "city" number: 1 type: TYPE_STRING}}',
    f'''name: "order.proto" package: "shop" syntax: "proto3" dependency: ["address.proto", "{timestamp_pb2.DESCRIPTOR.name}"]
    message_type {{name: "Key" field {{name: "shop_id" number: 1 type: TYPE_INT32}}}}
    message_type {{name: "Events" nested_type {{name: "Order"
        field {{name: "id" number: 1 type: TYPE_INT64}} field {{name: "state" number: 2 type: TYPE_STRING}}
        field {{name: "ship_to" number: 3 type_name: ".shop.Address"}} field {{name: "placed" number: 4 type_name: ".google.protobuf.Timestamp"}}}}}}''',
):
    pool.AddSerializedFile(text_format.Parse(file, descriptor_pb2.FileDescriptorProto()).SerializeToString())
Key, Order = (message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("shop.Key", "shop.Events.Order"))
send_all(protobuf_topic, lambda client, conf: ProtobufSerializer(Order, client, conf), ProtobufSerializer(Key, registry), Key(shop_id=7),
         Order(id=2**53 + 1, state="PAID", ship_to={"city": "Oslo"}, placed=placed), Order(id=2, state="NEW"))

json_schema = json.dumps({"title": "Order", "type": "object", "properties": {
    "id": {"type": "integer"}, "state": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}},
}})
send_all(json_topic, lambda client, conf: JSONSerializer(json_schema, client, conf=conf), JSONSerializer('{"title": "Key", "type": "string"}', registry), "k1",
         {"id": 2**53 + 1, "state": "PAID", "tags": ["a"]}, {"id": 2, "state": "NEW"})

sys.exit(producer.flush(60))
