# Replace OWNER with the account that hosts rabbit-setup. Create the environments staging and production, each with
# the secrets of the apply job. The environments staging-drift and production-drift need only RABBIT_SETUP_URL, with
# the login drift-check.
name: RabbitMQ
on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
permissions:
  contents: read
concurrency: rabbitmq-${{ github.event_name }}-${{ github.ref }}
jobs:
  review:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        team: [platform, orders, billing]
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/rabbit-setup@main
        with:
          path: teams/${{ matrix.team }}/topology.yml
          environments: staging production
          overlays: teams/${{ matrix.team }}/{environment}.yml
          var-files: variables/{environment}.yml
          scope: scopes/${{ matrix.team }}.yml
          allow-file: teams/${{ matrix.team }}/allow.txt

  apply:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    strategy:
      max-parallel: 1
      matrix:
        environment: [staging, production]
    # Give production required reviewers, and it waits for them.
    environment: ${{ matrix.environment }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: OWNER/rabbit-setup@main
        with:
          path: ""
      - env:
          RABBIT_SETUP_URL: ${{ secrets.RABBIT_SETUP_URL }}
          DRIFT_PASSWORD: ${{ secrets.DRIFT_PASSWORD }}
          ORDERS_PASSWORD: ${{ secrets.ORDERS_PASSWORD }}
          BILLING_PASSWORD: ${{ secrets.BILLING_PASSWORD }}
          STAGE: ${{ matrix.environment }}
          BEFORE: ${{ github.event.before }}
        # The platform goes first, since the others bind to its exchange. One team's refusal does not stop the next.
        run: |
          status=0
          for team in platform orders billing; do
            rabbit-setup apply "teams/$team/topology.yml" --prune --yes --scope "scopes/$team.yml" \
              --overlay "teams/$team/$STAGE.yml" --var-file "variables/$STAGE.yml" \
              --allow-file "teams/$team/allow.txt" --allow-since "$BEFORE" \
              --format json > "record-$team.json" || status=1
          done
          exit "$status"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: records-${{ matrix.environment }}
          path: record-*.json

  drift:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        environment: [staging, production]
    environment: ${{ matrix.environment }}-drift
    steps:
      - uses: actions/checkout@v7
      - uses: OWNER/rabbit-setup@main
        with:
          path: ""
      - env:
          RABBIT_SETUP_URL: ${{ secrets.RABBIT_SETUP_URL }}
          STAGE: ${{ matrix.environment }}
        # All teams in one run, so that what one declares is no drift to another.
        run: |
          overlays=()
          for file in teams/*/"$STAGE.yml"; do overlays+=(--overlay "$file"); done
          rabbit-setup plan teams/*/topology.yml "${overlays[@]}" --var-file "variables/$STAGE.yml" --drift
