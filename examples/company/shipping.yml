# yaml-language-server: $schema=../../schemas/topology.schema.json
# Warehouses and carriers. This team can plan and apply its file alone.
budgets:
  shop-database: {limit: 200, reserved: 20}  # the files that use it must agree
users:
  shop-warehouse: {}
  shop-carriers: {}
vhosts:
  shop:
    unroutable: true
    owns:
      exchanges: [shipping, shipping.*]
      queues: [shipping.*]
      permissions: [shop-warehouse, shop-carriers]
    exchanges:
      shipping: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      shipping.pick:
        bindings: [{exchange: orders, routing_key: order.confirmed}]
        workers: {min: 1, max: 8, uses: {shop-database: 2}}
      shipping.pack:
        bindings: [{exchange: shipping, routing_key: parcel.picked}]
      shipping.restock:
        bindings: [{exchange: orders, routing_key: return.accepted}]
      shipping.release-stock:
        bindings: [{exchange: orders, routing_key: order.cancelled}]
      shipping.count-stock:
        bindings: [{exchange: shipping, routing_key: stock.count}]
      shipping.reorder:
        bindings: [{exchange: shipping, routing_key: stock.low}]
      shipping.label:
        bindings: [{exchange: shipping, routing_key: parcel.packed}]
        retry: [30s, 5m, 1h]
      shipping.book-pickup:
        bindings: [{exchange: shipping, routing_key: parcel.labelled}]
      shipping.track:
        bindings: [{exchange: shipping, routing_key: carrier.*.scanned}]
      shipping.customs:
        bindings: [{exchange: shipping, routing_key: parcel.exported}]
      shipping.claim:
        bindings: [{exchange: shipping, routing_key: parcel.lost}]
      shipping.estimate:
        bindings: [{exchange: orders, routing_key: order.placed}]
    permissions:
      shop-warehouse:
        publish: [shipping]
        consume:
          - shipping.pick
          - shipping.pack
          - shipping.restock
          - shipping.release-stock
          - shipping.count-stock
          - shipping.reorder
      shop-carriers:
        publish: [shipping]
        consume:
          - shipping.label
          - shipping.book-pickup
          - shipping.track
          - shipping.customs
          - shipping.claim
          - shipping.estimate
    routes:
      - exchange: shipping
        routing_key: parcel.packed
        reaches: [shipping.label, payments.capture]
