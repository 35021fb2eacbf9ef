# yaml-language-server: $schema=../../schemas/topology.schema.json
# Checkout, orders and returns. This team can plan and apply its file alone.
budgets:
  shop-database: {limit: 200, reserved: 20}  # the files that use it must agree
users:
  shop-checkout: {}
  shop-returns: {}
vhosts:
  shop:
    unroutable: true
    owns:
      exchanges: [orders, orders.*]
      queues: [orders.*]
      permissions: [shop-checkout, shop-returns]
    exchanges:
      orders: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      orders.reserve:
        bindings: [{exchange: orders, routing_key: order.placed}]
        alerts: {max_depth: 500, max_silence: 1h, min_consumers: 1}
        workers: {min: 2, max: 10, messages_per_worker: 50, uses: {shop-database: 4}}
      orders.fraud-check:
        bindings: [{exchange: orders, routing_key: order.placed}]
      orders.confirm:
        bindings: [{exchange: payments, routing_key: payment.captured}]
      orders.cancel:
        bindings: [{exchange: payments, routing_key: payment.failed}]
      orders.abandon-cart:
        bindings: [{exchange: orders, routing_key: cart.expired}]
      orders.apply-voucher:
        bindings: [{exchange: orders, routing_key: voucher.redeemed}]
      orders.split:
        bindings: [{exchange: orders, routing_key: order.confirmed}]
      orders.return-label:
        bindings: [{exchange: orders, routing_key: return.requested}]
      orders.return-inspect:
        bindings: [{exchange: shipping, routing_key: parcel.returned}]
      orders.return-close:
        bindings: [{exchange: payments, routing_key: refund.sent}]
      orders.exchange-item:
        bindings: [{exchange: orders, routing_key: return.accepted}]
      orders.history:
        bindings: [{exchange: orders, routing_key: [order.*, return.*]}]
    permissions:
      shop-checkout:
        publish: [orders]
        consume:
          - orders.reserve
          - orders.fraud-check
          - orders.confirm
          - orders.cancel
          - orders.abandon-cart
          - orders.apply-voucher
          - orders.split
      shop-returns:
        publish: [orders]
        consume:
          - orders.return-label
          - orders.return-inspect
          - orders.return-close
          - orders.exchange-item
          - orders.history
    routes:
      - exchange: orders
        routing_key: order.placed
        reaches: [orders.reserve, orders.fraud-check, orders.history, payments.authorize, shipping.estimate]
