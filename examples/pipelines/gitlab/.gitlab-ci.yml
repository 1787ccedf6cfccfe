# A plan on each merge request, an apply on each merge, and on a pipeline schedule a drift check and
# the service's scores.
# To approve each apply, protect the environment and add an approval rule (GitLab Premium). An
# approved job must then be started by hand. Without a rule the delete guard still stops a large
# delete, until someone runs a pipeline by hand with max-deletes.
#
# One-time set-up, on GitLab 18.2 or later:
# 1. Enter the settings that evalsync's docs/ci.md lists under Settings > CI/CD > Variables, with the
#    secrets masked. Scope unprotected credentials that can only read to `production-plan`, protected
#    ones that can write to `production`, and the protected passphrase to `production*`. The score
#    job refuses to start if it can see a secret.
# 2. Make EVALSYNC_RECORD_TOKEN a protected project access token for `production`, with the Developer
#    role and write_repository. GitLab.com's free tier has none, so use a personal access token
#    there. Do not let job tokens push, since the score job has one too.
# 3. Add a nightly schedule under Build > Pipeline schedules. Its owner is notified of failures.
# 4. Turn off "Keep artifacts from most recent successful jobs", or the latest backup never expires.
#
# To keep the edits that the nightly job found, download its artifact, run this, and commit:
#   gpg --decrypt edits.patch.gpg | git apply
# The score job covers each manifest that has `agent`, or else the directory in SCORE_PROJECT.
spec:
  inputs:
    max-deletes:
      description: Allow up to this many deletes in each apply job. Empty keeps the delete guard.
      default: ""
      regex: ^\d*$
    edits:
      description: Whether to keep the edits that were made on the service, or overwrite them.
      default: keep
      options: [keep, overwrite]
---
include:
  - local: .gitlab/evalsync-common.yml

stages: [validate, plan, apply]

validate:
  extends: .evalsync
  stage: validate
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - evalsync validate

review:
  extends: .evalsync
  stage: plan
  rules:
    # A fork gets no secrets, and so only validates.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
  environment:
    name: $ENVIRONMENT-plan
    action: verify
  script:
    - !reference [.fetch-record, script]
    - evalsync plan --env "$ENVIRONMENT" --out plan.md
  artifacts:
    expose_as: evalsync plan
    paths: [plan.md]
    access: developer
    expire_in: 7 days

# As a child pipeline, the plan and the apply hold one lock from start to end.
deploy:
  stage: apply
  needs: []
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "push"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE == "web"
  resource_group: evalsync-production
  interruptible: false
  # Inherited variables would be pipeline variables there, which a project may not allow.
  inherit:
    variables: false
  trigger:
    strategy: mirror
    include:
      - local: .gitlab/evalsync-apply.yml
        inputs:
          max-deletes: $[[ inputs.max-deletes ]]
          edits: $[[ inputs.edits ]]

# Never split, so that it also notices a process that the matrix leaves out.
drift:
  extends: .evalsync
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  environment:
    name: $ENVIRONMENT-plan
    action: verify
  script:
    - !reference [.need-passphrase, script]
    - !reference [.fetch-record, script]
    - |
      status=0
      evalsync drift --env "$ENVIRONMENT" || status=$?
      if [ "$status" = 2 ]; then
        # The report names the conflicts with commits, and is not part of the patch.
        evalsync pull --update --env "$ENVIRONMENT" --out edits.md || status=$?
        git add --all -- . ':!edits.md'
        if ! git diff --cached --quiet; then
          git diff --cached --binary | gpg --batch --passphrase-fd 3 --output edits.patch.gpg \
            --symmetric 3<<< "$EVALSYNC_PASSPHRASE"
        fi
      fi
      exit "$status"
  artifacts:
    when: always
    paths: [edits.patch.gpg, edits.md]
    access: developer
    expire_in: 7 days

# Reads the runs that schedules and people have started, and starts none. Fails if a set's latest
# run failed, or scored below its minScore.
service-scores:
  extends: .evalsync
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  environment:
    name: $ENVIRONMENT-plan
    action: verify
  script:
    - !reference [.need-passphrase, script]
    - evalsync scores --from-service --env "$ENVIRONMENT" --out scores.html
  after_script:
    - |
      if [ -f scores.html ]; then
        gpg --batch --passphrase-fd 3 --output scores.html.gpg --symmetric scores.html \
          3<<< "$EVALSYNC_PASSPHRASE"
      fi
  artifacts:
    when: always
    paths: [scores.html.gpg]
    access: developer
    expire_in: 7 days

# Scores the agent of every manifest that has `agent`, here and on the commit that the request builds
# on. It runs the request's code, so it has no environment, and so none of the secrets.
score:
  extends: .evalsync
  stage: plan
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - |
      if [ -z "${SCORE_PROJECT:-}" ] && ! git grep --quiet -E '^"?agent"? *:' -- '*.evalsync.y*ml'; then
        echo "No manifest has the key agent, so nothing is scored."
        exit 0
      fi
      if [ -n "$UIPATH_CLIENT_SECRET$EVALSYNC_PASSPHRASE$EVALSYNC_RECORD_TOKEN" ]; then
        echo "Scope the secrets to their environments: this job runs the request's code." >&2
        exit 1
      fi
    - python -I -m pip install --quiet uv
    - |
      base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
      evalsync run --env "$ENVIRONMENT" --install --base "$base" ${SCORE_PROJECT:+"--project=$SCORE_PROJECT"} \
        --out scores.html --out scores.json --out scores.xml
  artifacts:
    when: always
    expose_as: evalsync scores
    paths: [scores.html, scores.json]
    reports:
      junit: scores.xml
    access: developer
    expire_in: 7 days
