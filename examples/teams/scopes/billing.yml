variables: [BILLING_PASSWORD]
users: ["billing-*"]
vhosts:
  market:
    queues: ["billing.*"]
    exchanges: ["billing.*"]
    policies: ["billing.*"]
    permissions: ["billing-*"]
    may_write: [events]
