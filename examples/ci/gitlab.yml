# Save as .gitlab-ci.yml, and replace OWNER with the account that hosts rabbit-setup.
# It reads rabbit-setup.yml, else the folder rabbit-setup/. To upgrade when you choose, put a commit in place of @main.
# Set RABBIT_SETUP_URL and, for a login that can only look, RABBIT_SETUP_DRIFT_URL as masked, protected variables.
# Add a nightly schedule.
default:
  image: python:3.12
  before_script:
    - pip install --quiet "git+https://github.com/OWNER/rabbit-setup@main"

variables:
  GIT_DEPTH: "0"

stages: [plan, apply]

review:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - rabbit-setup lint --format gitlab > code-quality.json || true
    - rabbit-setup lint --strict
    - BASE="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - >
      rabbit-setup plan --against-ref "$BASE"
      --allow-file rabbit-setup/allow.txt --allow-since "$BASE" --format markdown > plan.md
    - cat plan.md
  artifacts:
    when: always
    expose_as: RabbitMQ plan
    paths: [plan.md]
    reports:
      codequality: code-quality.json

plan:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - rabbit-setup plan --prune --out plan.json
  artifacts:
    paths: [plan.json]

apply:
  stage: apply
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: manual
  environment: production
  resource_group: rabbitmq
  script:
    - >
      rabbit-setup apply --plan plan.json --yes
      --allow-file rabbit-setup/allow.txt --allow-since "$CI_COMMIT_BEFORE_SHA" --format json > record.json
  artifacts:
    when: always
    paths: [record.json]

drift:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - RABBIT_SETUP_URL="$RABBIT_SETUP_DRIFT_URL" rabbit-setup plan --drift
