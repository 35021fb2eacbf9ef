# yaml-language-server: $schema=../schemas/topology.schema.json
rabbitmq: "4.2"
vhosts:
  media:
    default_queue_type: quorum
    owns: all          # --prune may delete whatever is not declared here
    unroutable: true   # a key that no binding matches is kept, not dropped
    exchanges:
      uploads: {type: topic}
    queues:
      thumbnails:
        bindings: [{exchange: uploads, routing_key: picture.*}]
        retry: [1s, 2s, 3s]   # four deliveries, then thumbnails.error
      audit:
        bindings: [{exchange: uploads, routing_key: [picture.*, video.*]}]
        error_queue: true
    routes:
      - {exchange: uploads, routing_key: picture.new, reaches: [thumbnails, audit]}
