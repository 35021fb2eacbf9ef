variables: [DRIFT_PASSWORD]
users: [drift-check]
tags: [monitoring]
vhosts:
  market: all
  "tenant-*": all
