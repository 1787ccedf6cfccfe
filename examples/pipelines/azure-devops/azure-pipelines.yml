# A plan on each pull request, an apply on each merge, and each night a drift check and the
# service's scores.
# To approve each apply, add an approval to the `production` environment. Without one the delete
# guard still stops a large delete, until someone runs this by hand with maxDeletes.
# Jobs fetch the whole history and the apply record, from which evalsync identifies edits that were
# made on the service.
#
# One-time set-up:
# 1. Enter the settings that evalsync's docs/ci.md lists in a variable group `evalsync-production`,
#    and give it a "Branch control" check for refs/heads/main. Pull requests use a second group,
#    `evalsync-review`: give it only the UIPATH_ settings, with credentials that can only read.
# 2. Create an environment `production` with an "Exclusive lock" check, and a pipeline from this file.
#    With Azure Repos, add the pipeline to the build validation policy of `main`.
# 3. Make EVALSYNC_RECORD_TOKEN a personal access token with "Code (Read & write)", whose account has
#    "Contribute", "Create branch" and "Force push" under evalsync-record/. Do not give those rights
#    to the Build Service, since the score job runs as it too. For a repository on GitHub, use a
#    GitHub token.
# 4. Add a "Build fails" subscription. Keep the retention of runs short, since artifacts last as long.
#
# Reports are on the run's Extensions tab. To keep the edits that the nightly job found, download its
# artifact, run this, and commit:
#   gpg --decrypt edits.patch.gpg | git apply
# The score job covers each manifest that has `agent`, or else the directory in SCORE_PROJECT.
# The apply records are branches here, so on a laptop run evalsync-record.sh with
# EVALSYNC_RECORD_REFS=refs/heads/evalsync-record.
parameters:
  - name: maxDeletes
    displayName: Allow up to this many deletes in each apply job ("guard" keeps the delete guard)
    type: string
    default: guard
  - name: edits
    displayName: Keep the edits that were made on the service, or overwrite them
    type: string
    default: keep
    values: [keep, overwrite]
  # To split the work, add an entry for each process, such as
  # `support: {PART: support, PROCESS: support-agent}`.
  # No two entries may match the same process.
  - name: processes
    type: object
    default:
      all: {PART: all, PROCESS: "*"}

trigger:
  batch: "true"
  branches:
    include: [main]

# Azure Repos ignores this: there, add the pipeline to main's build validation policy.
pr:
  branches:
    include: [main]

schedules:
  - cron: "17 3 * * *"
    displayName: Nightly drift check
    branches:
      include: [main]
    always: "true"

pool:
  vmImage: ubuntu-latest

variables:
  - name: ENVIRONMENT
    value: production
  # Azure Repos may refuse refs/evalsync/*, so the apply records are branches there.
  - name: EVALSYNC_RECORD_REFS
    value: refs/heads/evalsync-record
  - name: UIPATH_CLIENT_SCOPE
    value: OR.Default

stages:
  - stage: review
    dependsOn: []
    condition: eq(variables['Build.Reason'], 'PullRequest')
    variables:
      - group: evalsync-review
    jobs:
      - job: review
        steps:
          - checkout: self
            fetchDepth: "0"
          - template: .azure-pipelines/fetch-record.yml
          - template: .azure-pipelines/install-evalsync.yml
          - bash: evalsync validate
            displayName: Validate
          - bash: |
              set -euo pipefail
              evalsync plan --env "$ENVIRONMENT" --out "$AGENT_TEMPDIRECTORY/plan.md"
              echo "##vso[task.uploadsummary]$AGENT_TEMPDIRECTORY/plan.md"
            displayName: Plan
            # A fork gets no secrets, and so only validates.
            condition: and(succeeded(), ne(variables['System.PullRequest.IsFork'], 'True'))
            env:
              UIPATH_CLIENT_SECRET: $(UIPATH_CLIENT_SECRET)

  - stage: plan
    dependsOn: []
    # A run by hand can start from any branch, and only main has been reviewed.
    condition: >-
      and(eq(variables['Build.SourceBranch'], 'refs/heads/main'),
      in(variables['Build.Reason'], 'IndividualCI', 'BatchedCI', 'Manual'))
    variables:
      - group: evalsync-production
    jobs:
      - job: plan
        strategy:
          matrix: ${{ parameters.processes }}
        steps:
          - checkout: self
            fetchDepth: "0"
          - template: .azure-pipelines/fetch-record.yml
          - template: .azure-pipelines/install-evalsync.yml
          - template: .azure-pipelines/need-passphrase.yml
          - bash: |
              set -euo pipefail
              evalsync plan --env "$ENVIRONMENT" --target "process/$PROCESS" \
                --out plan.json --out "$AGENT_TEMPDIRECTORY/plan.md"
              echo "##vso[task.uploadsummary]$AGENT_TEMPDIRECTORY/plan.md"
              gpg --batch --passphrase-fd 3 --output plan.json.gpg --symmetric plan.json \
                3<<< "$EVALSYNC_PASSPHRASE"
            displayName: Plan
            env:
              EVALSYNC_PASSPHRASE: $(EVALSYNC_PASSPHRASE)
              UIPATH_CLIENT_SECRET: $(UIPATH_CLIENT_SECRET)
          # An artifact cannot be replaced, so each attempt has its own, and apply takes the last.
          - publish: plan.json.gpg
            artifact: plan-$(PART).$(System.StageAttempt).$(System.JobAttempt)
        workspace:
          clean: all

  - stage: apply
    dependsOn: plan
    # With an exclusive lock on the environment, runs apply one at a time and none is dropped.
    lockBehavior: sequential
    variables:
      - group: evalsync-production
    jobs:
      # The environment's approvals hold the whole stage. A deployment job can have no matrix.
      - deployment: approval
        environment: production
        strategy:
          runOnce:
            deploy:
              steps:
                - download: none
      - job: apply
        dependsOn: approval
        strategy:
          matrix: ${{ parameters.processes }}
        steps:
          - checkout: self
            fetchDepth: "0"
            persistCredentials: "true"
          - bash: |
              set -euo pipefail
              head=$(git ls-remote origin refs/heads/main | cut -f 1)
              if [ "$head" != "$BUILD_SOURCEVERSION" ]; then
                echo "main has moved on to $head. If no run applies that commit, start one by hand." >&2
                exit 1
              fi
            displayName: Refuse a commit that is no longer the head of main
          - download: current
            patterns: plan-$(PART).*/*
          - bash: |
              warning=$(bash .azure-pipelines/evalsync-record.sh fetch) ||
                echo "##vso[task.logissue type=warning]$warning"
            displayName: Fetch the apply record
          - template: .azure-pipelines/install-evalsync.yml
          - bash: |
              set -euo pipefail
              last=$(printf '%s\n' "$PIPELINE_WORKSPACE/plan-$PART".* | sort -V | tail -n 1)
              gpg --batch --passphrase-fd 3 --output plan.json --decrypt "$last/plan.json.gpg" \
                3<<< "$EVALSYNC_PASSPHRASE"
              flags=(--plan plan.json)
              if [ "$MAX_DELETES" != guard ]; then flags+=(--max-deletes "$MAX_DELETES"); fi
              if [ "$EDITS" = overwrite ]; then flags+=(--overwrite-edits); fi
              evalsync apply --env "$ENVIRONMENT" --target "process/$PROCESS" "${flags[@]}"
            displayName: Apply
            # Less than the job's 60, so that the backup is still published.
            timeoutInMinutes: "50"
            env:
              EDITS: ${{ parameters.edits }}
              MAX_DELETES: ${{ parameters.maxDeletes }}
              EVALSYNC_PASSPHRASE: $(EVALSYNC_PASSPHRASE)
              UIPATH_CLIENT_SECRET: $(UIPATH_CLIENT_SECRET)
          # The score job runs as the Build Service too, so that identity must not be allowed to push.
          - bash: |
              # An undefined macro is passed as its own text.
              if [[ $EVALSYNC_RECORD_TOKEN == \$* ]]; then unset EVALSYNC_RECORD_TOKEN; fi
              warning=$(bash .azure-pipelines/evalsync-record.sh push) ||
                echo "##vso[task.logissue type=warning]$warning The push needs the secret EVALSYNC_RECORD_TOKEN."
            displayName: Push the apply record
            condition: always()
            env:
              EVALSYNC_RECORD_TOKEN: $(EVALSYNC_RECORD_TOKEN)
          - bash: |
              set -euo pipefail
              if [ -d .evalsync/backups ]; then
                tar -cf - .evalsync | gpg --batch --passphrase-fd 3 --output backup.tar.gpg --symmetric \
                  3<<< "$EVALSYNC_PASSPHRASE"
                echo "##vso[task.setvariable variable=hasBackup]true"
              fi
            displayName: Encrypt the backup
            condition: always()
            env:
              EVALSYNC_PASSPHRASE: $(EVALSYNC_PASSPHRASE)
          # It lasts as long as the run: keep the project's retention of runs short.
          - publish: backup.tar.gpg
            artifact: backup-$(PART).$(System.StageAttempt).$(System.JobAttempt)
            condition: and(always(), eq(variables['hasBackup'], 'true'))
        workspace:
          clean: all

  # Never split, so that it also notices a process that the list leaves out.
  - stage: drift
    dependsOn: []
    condition: eq(variables['Build.Reason'], 'Schedule')
    variables:
      - group: evalsync-production
    jobs:
      - job: drift
        steps:
          - checkout: self
            fetchDepth: "0"
          - template: .azure-pipelines/fetch-record.yml
          - template: .azure-pipelines/install-evalsync.yml
          - template: .azure-pipelines/need-passphrase.yml
          - bash: |
              set -euo pipefail
              status=0
              evalsync drift --env "$ENVIRONMENT" --out "$AGENT_TEMPDIRECTORY/drift.md" || status=$?
              if [ -f "$AGENT_TEMPDIRECTORY/drift.md" ]; then
                echo "##vso[task.uploadsummary]$AGENT_TEMPDIRECTORY/drift.md"
              fi
              if [ "$status" = 2 ]; then
                # The report names the conflicts with commits.
                evalsync pull --update --env "$ENVIRONMENT" --out "$AGENT_TEMPDIRECTORY/edits.md" || status=$?
                if [ -f "$AGENT_TEMPDIRECTORY/edits.md" ]; then
                  echo "##vso[task.uploadsummary]$AGENT_TEMPDIRECTORY/edits.md"
                fi
                git add --all
                if ! git diff --cached --quiet; then
                  git diff --cached --binary | gpg --batch --passphrase-fd 3 --output edits.patch.gpg \
                    --symmetric 3<<< "$EVALSYNC_PASSPHRASE"
                  echo "##vso[task.setvariable variable=hasEdits]true"
                fi
              fi
              exit "$status"
            displayName: Check for drift
            env:
              EVALSYNC_PASSPHRASE: $(EVALSYNC_PASSPHRASE)
              UIPATH_CLIENT_SECRET: $(UIPATH_CLIENT_SECRET)
          - publish: edits.patch.gpg
            artifact: edits.$(System.StageAttempt).$(System.JobAttempt)
            condition: and(always(), eq(variables['hasEdits'], 'true'))
        workspace:
          clean: all

  # Reads the runs that schedules and people have started, and starts none. Fails if a set's latest
  # run failed, or scored below its minScore.
  - stage: service_scores
    dependsOn: []
    condition: eq(variables['Build.Reason'], 'Schedule')
    variables:
      - group: evalsync-production
    jobs:
      - job: scores
        steps:
          - template: .azure-pipelines/install-evalsync.yml
          - template: .azure-pipelines/need-passphrase.yml
          - bash: |
              set -euo pipefail
              status=0
              evalsync scores --from-service --env "$ENVIRONMENT" --out scores.html --out scores.md || status=$?
              if [ -f scores.html ]; then
                echo "##vso[task.uploadsummary]$PWD/scores.md"
                gpg --batch --passphrase-fd 3 --output scores.html.gpg --symmetric scores.html \
                  3<<< "$EVALSYNC_PASSPHRASE"
                echo "##vso[task.setvariable variable=hasScores]true"
              fi
              exit "$status"
            displayName: Read the service's scores
            env:
              EVALSYNC_PASSPHRASE: $(EVALSYNC_PASSPHRASE)
              UIPATH_CLIENT_SECRET: $(UIPATH_CLIENT_SECRET)
          - publish: scores.html.gpg
            artifact: service-scores.$(System.StageAttempt).$(System.JobAttempt)
            condition: and(always(), eq(variables['hasScores'], 'true'))
        workspace:
          clean: all

  # Scores the agent of every manifest that has `agent`, here and on the target branch. It runs the
  # request's code, so it gets neither the variable group nor the checkout's credentials.
  - stage: score
    dependsOn: []
    condition: eq(variables['Build.Reason'], 'PullRequest')
    jobs:
      - job: score
        steps:
          - checkout: self
            fetchDepth: "0"
          - template: .azure-pipelines/install-evalsync.yml
          - bash: |
              set -euo pipefail
              if [ -z "${SCORE_PROJECT:-}" ] && ! git grep --quiet -E '^"?agent"? *:' -- '*.evalsync.y*ml'; then
                echo "No manifest has the key agent, so nothing is scored."
                exit 0
              fi
              python -I -m pip install --quiet uv
              status=0
              # A pull request is checked out as a merge commit, whose first parent is the target branch.
              evalsync run --env "$ENVIRONMENT" --install --base 'HEAD^1' ${SCORE_PROJECT:+"--project=$SCORE_PROJECT"} \
                --out scores.html --out scores.json --out scores.md --out scores.xml || status=$?
              if [ -f scores.json ]; then
                echo "##vso[task.uploadsummary]$PWD/scores.md"
                echo "##vso[task.setvariable variable=hasScores]true"
              fi
              exit "$status"
            displayName: Score
          - publish: scores.html
            artifact: report.$(System.StageAttempt).$(System.JobAttempt)
            condition: and(always(), eq(variables['hasScores'], 'true'))
          - publish: scores.json
            artifact: scores.$(System.StageAttempt).$(System.JobAttempt)
            condition: and(always(), eq(variables['hasScores'], 'true'))
          - task: PublishTestResults@2
            condition: and(always(), eq(variables['hasScores'], 'true'))
            inputs:
              testResultsFormat: JUnit
              testResultsFiles: scores.xml
        workspace:
          clean: all
