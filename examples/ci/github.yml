# Save as .github/workflows/rabbitmq.yml, and replace OWNER with the account that hosts rabbit-setup.
# It reads rabbit-setup.yml, else the folder rabbit-setup/. To upgrade when you choose, put a commit in place of @main.
# The secret RABBIT_SETUP_DRIFT_URL holds a login that can only look.
name: RabbitMQ
on:
  pull_request:
    paths: [rabbit-setup.yml, rabbit-setup.yaml, "rabbit-setup/**"]
  push:
    branches: [main]
    paths: [rabbit-setup.yml, rabbit-setup.yaml, "rabbit-setup/**"]
  schedule:
    - cron: "17 3 * * *"
permissions:
  contents: read
concurrency: rabbitmq-${{ github.event_name }}-${{ github.ref }}
jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
      - id: review
        uses: OWNER/rabbit-setup@main
        with:
          strict: true
          allow-file: rabbit-setup/allow.txt
      # A pull request from a fork cannot be commented on; it has the job's summary.
      - if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
          PLAN: ${{ steps.review.outputs.plan }}
        run: gh pr comment "$NUMBER" --body-file "$PLAN" --edit-last --create-if-none

  plan:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/rabbit-setup@main
      - env:
          RABBIT_SETUP_URL: ${{ secrets.RABBIT_SETUP_URL }}
        run: rabbit-setup plan --prune --out plan.json --format markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: plan
          path: plan.json

  apply:
    needs: plan
    runs-on: ubuntu-latest
    # Give this environment required reviewers, and the plan waits for them.
    environment: production
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: OWNER/rabbit-setup@main
      - uses: actions/download-artifact@v8
        with:
          name: plan
      - env:
          RABBIT_SETUP_URL: ${{ secrets.RABBIT_SETUP_URL }}
          BEFORE: ${{ github.event.before }}
        run: >
          rabbit-setup apply --plan plan.json --yes
          --allow-file rabbit-setup/allow.txt --allow-since "$BEFORE" --format json > record.json
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: record
          path: record.json

  drift:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/rabbit-setup@main
      - env:
          RABBIT_SETUP_URL: ${{ secrets.RABBIT_SETUP_DRIFT_URL }}
        run: rabbit-setup plan --drift
