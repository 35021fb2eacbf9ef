# Save as .gitlab-ci.yml, and replace OWNER with the account that hosts rabbit-setup.
# Set RABBIT_SETUP_URL as a masked, protected variable, and add a nightly schedule.
default:
  image: python:3.12
  before_script:
    - pip install --quiet "git+https://github.com/OWNER/rabbit-setup@v0.1.0"

stages: [plan, apply]

review:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  script:
    - rabbit-setup lint rabbit-setup --strict
    # The empty file stands in for the folder in the merge request that adds it.
    - mkdir before && touch before/empty.yml
    - |
      if git cat-file -e "$CI_MERGE_REQUEST_DIFF_BASE_SHA:rabbit-setup"; then
        git archive "$CI_MERGE_REQUEST_DIFF_BASE_SHA" rabbit-setup | tar -x -C before
      fi
    - rabbit-setup plan rabbit-setup --against before --format markdown > plan.md
    - cat plan.md
  artifacts:
    expose_as: RabbitMQ plan
    paths: [plan.md]

plan:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - rabbit-setup plan rabbit-setup --out plan.json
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
    - rabbit-setup apply --plan plan.json --yes

drift:
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - rabbit-setup plan rabbit-setup --detailed-exitcode
