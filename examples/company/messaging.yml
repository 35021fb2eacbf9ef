# yaml-language-server: $schema=../../schemas/topology.schema.json
# Email, text messages and push. This team can plan and apply its file alone.
users:
  customers-mail: {}
  customers-mobile: {}
vhosts:
  customers:
    unroutable: true
    owns:
      exchanges: [messaging, messaging.*]
      queues: [messaging.*]
      permissions: [customers-mail, customers-mobile]
    exchanges:
      messaging: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      messaging.welcome:
        bindings: [{exchange: accounts, routing_key: user.verified}]
      messaging.email:
        bindings: [{exchange: messaging, routing_key: send.email.*}]
        retry: [1m, 10m, 1h]
        alerts: {max_depth: 5000, max_silence: 2h}
      messaging.newsletter:
        bindings: [{exchange: messaging, routing_key: campaign.started}]
      messaging.digest:
        bindings: [{exchange: messaging, routing_key: digest.due}]
      messaging.bounce:
        bindings: [{exchange: messaging, routing_key: email.bounced}]
      messaging.unsubscribe:
        bindings: [{exchange: accounts, routing_key: consent.withdrawn}]
      messaging.sms:
        bindings: [{exchange: messaging, routing_key: send.sms.*}]
      messaging.push-ios:
        bindings: [{exchange: messaging, routing_key: send.push.ios}]
      messaging.push-android:
        bindings: [{exchange: messaging, routing_key: send.push.android}]
      messaging.login-alert:
        bindings: [{exchange: accounts, routing_key: login.suspicious}]
      messaging.receipt:
        bindings: [{exchange: messaging, routing_key: sms.delivered}]
      messaging.forget-device:
        bindings: [{exchange: accounts, routing_key: user.closed}]
    permissions:
      customers-mail:
        publish: [messaging]
        consume:
          - messaging.welcome
          - messaging.email
          - messaging.newsletter
          - messaging.digest
          - messaging.bounce
          - messaging.unsubscribe
      customers-mobile:
        publish: [messaging]
        consume:
          - messaging.sms
          - messaging.push-ios
          - messaging.push-android
          - messaging.login-alert
          - messaging.receipt
          - messaging.forget-device
    routes:
      - exchange: messaging
        routing_key: send.email.receipt
        reaches: [messaging.email]
