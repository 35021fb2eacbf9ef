# yaml-language-server: $schema=../../schemas/topology.schema.json
# Sign-up, login and privacy. This team can plan and apply its file alone.
users:
  customers-identity: {}
  customers-privacy: {}
vhosts:
  customers:
    unroutable: true
    owns:
      exchanges: [accounts, accounts.*]
      queues: [accounts.*]
      permissions: [customers-identity, customers-privacy]
    exchanges:
      accounts: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      accounts.verify-email:
        bindings: [{exchange: accounts, routing_key: user.registered}]
      accounts.reset-password:
        bindings: [{exchange: accounts, routing_key: password.forgotten}]
      accounts.lock:
        bindings: [{exchange: accounts, routing_key: login.suspicious}]
      accounts.merge:
        bindings: [{exchange: accounts, routing_key: user.duplicated}]
      accounts.sync-crm:
        bindings: [{exchange: accounts, routing_key: user.*}]
      accounts.audit:
        bindings: [{exchange: accounts, routing_key: [user.*, login.*]}]
      accounts.export-data:
        bindings: [{exchange: accounts, routing_key: privacy.export}]
      accounts.erase:
        bindings: [{exchange: accounts, routing_key: privacy.erase}]
        alerts: {max_errors: 0}
      accounts.record-consent:
        bindings: [{exchange: accounts, routing_key: consent.*}]
      accounts.expire-sessions:
        bindings: [{exchange: accounts, routing_key: password.changed}]
      accounts.anonymize:
        bindings: [{exchange: accounts, routing_key: user.closed}]
      accounts.loyalty:
        bindings: [{exchange: accounts, routing_key: user.verified}]
    permissions:
      customers-identity:
        publish: [accounts]
        consume:
          - accounts.verify-email
          - accounts.reset-password
          - accounts.lock
          - accounts.merge
          - accounts.sync-crm
          - accounts.audit
      customers-privacy:
        publish: [accounts]
        consume:
          - accounts.export-data
          - accounts.erase
          - accounts.record-consent
          - accounts.expire-sessions
          - accounts.anonymize
          - accounts.loyalty
    routes:
      - exchange: accounts
        routing_key: privacy.erase
        reaches: [accounts.erase, support.erase-reviews]
