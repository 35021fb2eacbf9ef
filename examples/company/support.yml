# yaml-language-server: $schema=../../schemas/topology.schema.json
# Tickets and reviews. This team can plan and apply its file alone.
users:
  customers-helpdesk: {}
  customers-reviews: {}
vhosts:
  customers:
    unroutable: true
    owns:
      exchanges: [support, support.*]
      queues: [support.*]
      permissions: [customers-helpdesk, customers-reviews]
    exchanges:
      support: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      support.triage:
        bindings: [{exchange: support, routing_key: ticket.opened}]
      support.assign:
        bindings: [{exchange: support, routing_key: ticket.triaged}]
      support.escalate:
        bindings: [{exchange: support, routing_key: ticket.overdue}]
      support.survey:
        bindings: [{exchange: support, routing_key: ticket.closed}]
      support.import-email:
        bindings: [{exchange: messaging, routing_key: email.received}]
      support.close-account:
        bindings: [{exchange: accounts, routing_key: user.closed}]
      support.screen-review:
        bindings: [{exchange: support, routing_key: review.written}]
      support.publish-review:
        bindings: [{exchange: support, routing_key: review.approved}]
      support.rate-product:
        bindings: [{exchange: support, routing_key: review.published}]
      support.flag-abuse:
        bindings: [{exchange: support, routing_key: review.reported}]
      support.thank:
        bindings: [{exchange: support, routing_key: review.published}]
      support.erase-reviews:
        bindings: [{exchange: accounts, routing_key: privacy.erase}]
    permissions:
      customers-helpdesk:
        publish: [support]
        consume:
          - support.triage
          - support.assign
          - support.escalate
          - support.survey
          - support.import-email
          - support.close-account
      customers-reviews:
        publish: [support]
        consume:
          - support.screen-review
          - support.publish-review
          - support.rate-product
          - support.flag-abuse
          - support.thank
          - support.erase-reviews
    routes:
      - exchange: support
        routing_key: ticket.opened
        reaches: [support.triage]
