# yaml-language-server: $schema=../../schemas/topology.schema.json
# Pictures and video. This team can plan and apply its file alone.
users:
  content-pictures: {}
  content-video: {}
vhosts:
  content:
    unroutable: true
    owns:
      exchanges: [media, media.*]
      queues: [media.*]
      permissions: [content-pictures, content-video]
    exchanges:
      media: {type: topic}
    queue_defaults:
      type: quorum
      retry: [5s, 1m]
      arguments: {x-delivery-limit: 10}
    queues:
      media.scan:
        bindings: [{exchange: media, routing_key: [picture.uploaded, video.uploaded]}]
      media.thumbnail:
        bindings: [{exchange: media, routing_key: picture.scanned}]
      media.resize:
        bindings: [{exchange: media, routing_key: picture.scanned}]
      media.watermark:
        bindings: [{exchange: media, routing_key: picture.resized}]
      media.dedupe:
        bindings: [{exchange: media, routing_key: picture.scanned}]
      media.delete:
        bindings: [{exchange: catalog, routing_key: product.withdrawn}]
      media.transcode:
        bindings: [{exchange: media, routing_key: video.scanned}]
        retry: [1m, 15m]
        workers: {max: 20, messages_per_worker: 2}
      media.subtitles:
        bindings: [{exchange: media, routing_key: video.transcoded}]
      media.poster:
        bindings: [{exchange: media, routing_key: video.transcoded}]
      media.preview:
        bindings: [{exchange: media, routing_key: video.transcoded}]
      media.moderate:
        bindings: [{exchange: media, routing_key: [picture.ready, video.ready]}]
      media.publish:
        bindings: [{exchange: media, routing_key: video.approved}]
    permissions:
      content-pictures:
        publish: [media]
        consume:
          - media.scan
          - media.thumbnail
          - media.resize
          - media.watermark
          - media.dedupe
          - media.delete
      content-video:
        publish: [media]
        consume:
          - media.transcode
          - media.subtitles
          - media.poster
          - media.preview
          - media.moderate
          - media.publish
    routes:
      - exchange: media
        routing_key: picture.scanned
        reaches: [media.thumbnail, media.resize, media.dedupe]
