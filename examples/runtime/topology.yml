# yaml-language-server: $schema=../../schemas/topology.schema.json
# For the examples here: rabbit-setup apply examples/runtime/topology.yml --sandbox
rabbitmq: "4.2"
vhosts:
  shop:
    default_queue_type: quorum
    exchanges:
      orders: {type: topic}
    queue_defaults:
      retry: [1s, 5s]
    queues:
      receipts:
        bindings: [{exchange: orders, routing_key: receipt.*}]
      events:
        bindings: [{exchange: orders, routing_key: order.*}]
      payments:
        bindings: [{exchange: orders, routing_key: payment.*}]
      urgent:
        bindings: [{exchange: orders, routing_key: mail.urgent}]
      bulk:
        bindings: [{exchange: orders, routing_key: mail.bulk}]
      pick:
        bindings: [{exchange: orders, routing_key: parcel.new}]
      pack: {}
      ship: {}
