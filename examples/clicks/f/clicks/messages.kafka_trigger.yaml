script_path: f/clicks/messages
is_flow: false
kafka_resource_path: f/clicks/kafka
group_id: millrace-clicks
topics: [clicks]
auto_offset_reset: earliest
filters:
  - none_of:
      - {path: agent.robot, value: true}
batch: {max_records: 50000, max_wait: 1s}
