- id: rabbit-setup-lint
  name: rabbit-setup lint
  description: Check the RabbitMQ topology, with no broker.
  entry: rabbit-setup lint
  language: python
  # The files add up, so all of them are linted whenever one changes.
  pass_filenames: false
  files: \.ya?ml$
