# `mkdocs serve` shows the manual with search. scripts/test builds it, and fails on a broken link or anchor.
site_name: rabbit-setup
theme: {name: readthedocs, highlightjs: false}
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/
hooks: [scripts/site_examples.py]
markdown_extensions:
  - sane_lists
  - pymdownx.superfences
  - pymdownx.highlight: {noclasses: true}
  - toc:
      permalink: true
      # GitHub's anchors, so that one link serves both the site and the plain files.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
nav:
  - index.md
  - tutorial.md
  - glossary.md
  - Guides:
      - guides/files.md
      - guides/export.md
      - guides/coming-from.md
      - guides/plan-and-apply.md
      - guides/retries.md
      - guides/delays.md
      - guides/routing.md
      - guides/tenants.md
      - guides/applications.md
      - guides/symfony.md
      - guides/hosted.md
      - guides/replacing.md
      - guides/renaming.md
      - guides/deleting.md
      - guides/rehearsing.md
      - guides/migrate.md
      - guides/ci.md
      - guides/teams.md
      - guides/python.md
      - guides/publishing.md
      - guides/workers.md
      - guides/patterns.md
      - guides/audit.md
      - guides/monitoring.md
      - guides/parked-messages.md
      - guides/scaling.md
      - guides/runbook.md
  - Concepts:
      - concepts/hazards.md
      - concepts/ladder.md
      - concepts/replacement.md
  - Reference:
      - reference/keys.md
      - reference/files.md
      - reference/lint.md
      - reference/scopes.md
      - reference/teams.md
      - reference/commands.md
      - reference/connections.md
      - reference/plans.md
      - reference/ci.md
      - reference/convert.md
      - reference/audit.md
      - reference/errors.md
      - reference/monitoring.md
      - reference/sandbox.md
      - reference/python.md
      - reference/publisher.md
      - reference/worker.md
      - reference/versions.md
      - reference/performance.md
