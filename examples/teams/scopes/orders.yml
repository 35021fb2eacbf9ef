variables: [ORDERS_PASSWORD]
users: ["orders-*"]
vhosts:
  market:
    queues: ["orders.*"]
    exchanges: ["orders.*"]
    policies: ["orders.*"]
    permissions: ["orders-*"]
    may_write: [events]
