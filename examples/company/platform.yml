# yaml-language-server: $schema=../../schemas/topology.schema.json
# What the teams share. Lint and plan the whole folder, and add
# `--overlay examples/company-production.yml` for production, which also gives the users their passwords.
rabbitmq: "4.2"
vhosts:
  shop:
    description: Orders, payments and shipping
    default_queue_type: quorum
    unroutable: true
  content:
    description: The catalog and its media
    default_queue_type: quorum
    unroutable: true
  customers:
    description: Accounts, messaging and support
    default_queue_type: quorum
    unroutable: true
