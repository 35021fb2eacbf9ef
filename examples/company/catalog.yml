# yaml-language-server: $schema=../../schemas/topology.schema.json
# Products, prices and search. This team can plan and apply its file alone.
users:
  content-products: {}
  content-search: {}
vhosts:
  content:
    unroutable: true
    owns:
      exchanges: [catalog, catalog.*]
      queues: [catalog.*]
      permissions: [content-products, content-search]
    exchanges:
      catalog: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      catalog.import:
        bindings: [{exchange: catalog, routing_key: feed.received}]
      catalog.validate:
        bindings: [{exchange: catalog, routing_key: product.drafted}]
      catalog.translate:
        bindings: [{exchange: catalog, routing_key: product.published}]
      catalog.categorize:
        bindings: [{exchange: catalog, routing_key: product.published}]
      catalog.reprice:
        bindings: [{exchange: catalog, routing_key: price.*}]
      catalog.retire:
        bindings: [{exchange: catalog, routing_key: product.withdrawn}]
      catalog.index:
        bindings: [{exchange: catalog, routing_key: product.*}]
        alerts: {max_depth: 20000}
        workers: {min: 1, max: 8, messages_per_worker: 500}
      catalog.index-images:
        bindings: [{exchange: media, routing_key: picture.ready}]
      catalog.suggest:
        bindings: [{exchange: catalog, routing_key: product.published}]
      catalog.sitemap:
        bindings: [{exchange: catalog, routing_key: [product.published, product.withdrawn]}]
      catalog.export-feed:
        bindings: [{exchange: catalog, routing_key: price.changed}]
      catalog.purge-cache:
        bindings: [{exchange: catalog, routing_key: [product.*, price.*]}]
    permissions:
      content-products:
        publish: [catalog]
        consume:
          - catalog.import
          - catalog.validate
          - catalog.translate
          - catalog.categorize
          - catalog.reprice
          - catalog.retire
      content-search:
        publish: [catalog]
        consume:
          - catalog.index
          - catalog.index-images
          - catalog.suggest
          - catalog.sitemap
          - catalog.export-feed
          - catalog.purge-cache
    routes:
      - exchange: catalog
        routing_key: price.changed
        reaches: [catalog.reprice, catalog.export-feed, catalog.purge-cache]
