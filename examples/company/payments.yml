# yaml-language-server: $schema=../../schemas/topology.schema.json
# Charges, refunds and invoices. This team can plan and apply its file alone.
budgets:
  shop-database: {limit: 200, reserved: 20}  # the files that use it must agree
users:
  shop-charges: {}
  shop-billing: {}
vhosts:
  shop:
    unroutable: true
    owns:
      exchanges: [payments, payments.*]
      queues: [payments.*]
      permissions: [shop-charges, shop-billing]
    exchanges:
      payments: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      payments.authorize:
        bindings: [{exchange: orders, routing_key: order.placed}]
      payments.capture:
        bindings: [{exchange: shipping, routing_key: parcel.packed}]
        retry: {attempts: 6, delay: 10s, multiplier: 3, max_delay: 10m}
        alerts: {max_errors: 0}
        workers: {min: 1, max: 6, uses: {shop-database: 4}}
      payments.void:
        bindings: [{exchange: orders, routing_key: order.cancelled}]
      payments.refund:
        bindings: [{exchange: orders, routing_key: return.accepted}]
      payments.chargeback:
        bindings: [{exchange: payments, routing_key: dispute.opened}]
      payments.webhook:
        bindings: [{exchange: payments, routing_key: provider.#}]
        alerts: {max_depth: 1000, max_error_age: 4h}
      payments.invoice:
        bindings: [{exchange: payments, routing_key: payment.captured}]
      payments.credit-note:
        bindings: [{exchange: payments, routing_key: refund.sent}]
      payments.tax-report:
        bindings: [{exchange: payments, routing_key: invoice.issued}]
      payments.ledger:
        bindings: [{exchange: payments, routing_key: [payment.*, refund.*]}]
      payments.payout:
        bindings: [{exchange: payments, routing_key: payout.due}]
      payments.dunning:
        bindings: [{exchange: payments, routing_key: invoice.overdue}]
    permissions:
      shop-charges:
        publish: [payments]
        consume:
          - payments.authorize
          - payments.capture
          - payments.void
          - payments.refund
          - payments.chargeback
          - payments.webhook
      shop-billing:
        publish: [payments]
        consume:
          - payments.invoice
          - payments.credit-note
          - payments.tax-report
          - payments.ledger
          - payments.payout
          - payments.dunning
    routes:
      - exchange: payments
        routing_key: payment.captured
        reaches: [payments.invoice, payments.ledger, orders.confirm]
