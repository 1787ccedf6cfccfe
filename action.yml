# Runs one evalsync command, writes the job summary, and annotates problems. For example:
#
#   - uses: actions/checkout@v7
#     with: {fetch-depth: 0}
#   - uses: OWNER/evalsync@REF
#     with: {command: plan, environment: staging}
#     env:
#       UIPATH_URL: ${{ vars.UIPATH_URL }}
#       UIPATH_ACCESS_TOKEN: ${{ secrets.UIPATH_ACCESS_TOKEN }}
#
# It keeps one comment up to date for each environment and selection. It fetches the apply record,
# and pushes it after `apply`. The input github-token names the permissions for both.
#
# The code that `run` starts gets no token, but could tamper with a later step. So score with
# `comment: never`, and comment from another job, as evalsync-score.yml in examples/pipelines does.
name: evalsync
description: Validate, plan, apply or score UiPath evaluation manifests, or check them for drift.
branding:
  icon: git-pull-request
  color: orange

inputs:
  command:
    description: >-
      One of validate, plan, apply, drift, pull (which is pull --update), run, scores, comment
      (which posts the markdown-file of a run from another job), and push-record (for an apply step
      that has a timeout-minutes, which also ends that step's own push).
    required: true
  paths:
    description: >-
      Manifests or directories, one a line. By default the working directory. For scores without
      from-service, the json-file of each run.
  working-directory:
    description: The directory to run in.
    default: .
  environment:
    description: One of the manifests' environments.
  variables:
    description: NAME=VALUE, one a line.
  target:
    description: >-
      Only these, such as process/support-agent or evalSet/Smoke*: one a line, or a JSON list.
  exclude:
    description: Do not manage these, one a line.
  prune:
    description: Delete live objects that are not in a manifest.
    default: "false"
  strict:
    description: For validate. Fail on lint warnings too.
    default: "false"
  plan-file:
    description: For apply. The json-file of a plan that had the same inputs.
  auto-approve:
    description: >-
      For apply, go ahead without a plan-file; the delete guard still holds. For run, start billed
      jobs on the service.
    default: "false"
  max-deletes:
    description: For apply. Allow up to this many deletes, in place of the delete guard.
  overwrite-edits:
    description: For apply. Undo edits that were made on the service, which are otherwise held back.
    default: "false"
  allow-unverified:
    description: For apply and drift. Accept fields that the backend cannot read.
    default: "false"
  parallelism:
    description: The maximum number of concurrent requests.
  project:
    description: For run. The agent's directory, in place of the manifest's agent.project.
  entrypoint:
    description: For run. The entry point, where the agent has several.
  skip-unsupported:
    description: For run. Leave out evaluations that have simulations.
    default: "false"
  install:
    description: For run. Create each agent's .venv with uv, from its uv.lock if it has one.
    default: "false"
  deployed:
    description: For run. Run on the service, even where a manifest has an agent. Needs auto-approve.
    default: "false"
  tag:
    description: For run. Only the evaluations that have one of these tags, one a line.
  last-failed:
    description: For run. Only the evaluations that failed in this job's previous run.
    default: "false"
  base:
    description: For run. A fetched git ref, or a directory, with the agent to compare with.
  repeat:
    description: For run. The number of trials of each evaluation.
  retries:
    description: For run. How many times to run a crashed evaluation again.
  max-reruns:
    description: For run. The limit on the extra trials that confirm a regression.
  baseline:
    description: For run. The json-file of an earlier run, to compare with.
  tolerance:
    description: For run. The allowed regression of a case from the base or baseline, from 0 to 1.
  timeout:
    description: For run. How many minutes to wait.
  from-service:
    description: For scores. Read the service's runs, scheduled ones included.
    default: "false"
  last:
    description: For scores. How many runs to read.
  markdown-file:
    description: For comment. The markdown-file of a run.
  comment:
    description: >-
      When to add a comment to the pull request: always, changes or never. With changes, a comment
      that exists is still kept up to date.
    default: always
  github-token:
    description: >-
      The token to comment with, which needs `pull-requests: write`, and to fetch and push the apply
      record with. The push needs `contents: write`.
    default: ${{ github.token }}
  python-version:
    description: The Python that runs evalsync, 3.15 or later. Later steps find it on PATH.
    default: "3.15"

outputs:
  exit-code:
    description: 0 fine, 1 error, 2 drift or worse scores, 130 interrupted. The step fails unless it is 0.
    value: ${{ steps.run.outputs.exit-code }}
  changes:
    description: >-
      true if there is anything to write, anything has drifted, pull changed a file, or run or
      scores did not pass.
    value: ${{ steps.run.outputs.changes }}
  targets:
    description: A JSON list with a target for each process that has changes, for a matrix.
    value: ${{ steps.run.outputs.targets }}
  unchanged-targets:
    description: A JSON list with a target for each process that has no changes.
    value: ${{ steps.run.outputs.unchanged-targets }}
  create:
    description: The number of objects to create.
    value: ${{ steps.run.outputs.create }}
  update:
    description: The number of objects to update.
    value: ${{ steps.run.outputs.update }}
  delete:
    description: The number of objects to delete.
    value: ${{ steps.run.outputs.delete }}
  unmanaged:
    description: The number of live objects that no manifest lists, and that are kept.
    value: ${{ steps.run.outputs.unmanaged }}
  unverified:
    description: The number of objects that the backend cannot read in full.
    value: ${{ steps.run.outputs.unverified }}
  json-file:
    description: The path of the JSON report. It holds live cases.
    value: ${{ steps.run.outputs.json-file }}
  markdown-file:
    description: The path of the Markdown report.
    value: ${{ steps.run.outputs.markdown-file }}
  junit-file:
    description: For run. The path of the JUnit report.
    value: ${{ steps.run.outputs.junit-file }}
  html-file:
    description: For run and scores. The path of the HTML report.
    value: ${{ steps.run.outputs.html-file }}

runs:
  using: composite
  steps:
    - id: python
      if: inputs.command != 'push-record'
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}

    # -I keeps the pull request's files off Python's import path.
    - id: install
      name: Install evalsync from the action's own checkout
      if: inputs.command != 'push-record'
      shell: bash
      env:
        INPUT_INSTALL: ${{ inputs.install }}
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv="$RUNNER_TEMP/evalsync-venv"
        python="$venv/bin/python"
        if [ "$RUNNER_OS" = Windows ]; then python="$venv/Scripts/python.exe"; fi
        "$PYTHON" -I -m venv "$venv"
        "$python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        if [[ $INPUT_INSTALL == [Tt]* ]] && ! command -v uv > /dev/null; then
          "$PYTHON" -I -m pip install --quiet --disable-pip-version-check uv
        fi
        echo "python=$python" >> "$GITHUB_OUTPUT"

    - id: fetch-record
      name: Fetch the apply record (refs/evalsync/*)
      if: >-
        inputs.command == 'plan' || inputs.command == 'apply'
        || inputs.command == 'drift' || inputs.command == 'pull'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        EVALSYNC_RECORD_SERVER: ${{ github.server_url }}
        EVALSYNC_RECORD_TOKEN: ${{ inputs.github-token }}
        GCM_INTERACTIVE: never
        GIT_TERMINAL_PROMPT: "0"
      run: |
        warning=$(bash "$GITHUB_ACTION_PATH/scripts/evalsync-record.sh" fetch) ||
          echo "::warning title=evalsync::$warning"

    # This step is not given the token: with `run` it starts the pull request's code.
    - id: run
      name: Run evalsync
      if: inputs.command != 'comment' && inputs.command != 'push-record'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_ENVIRONMENT: ${{ inputs.environment }}
        INPUT_VARIABLES: ${{ inputs.variables }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_EXCLUDE: ${{ inputs.exclude }}
        INPUT_PRUNE: ${{ inputs.prune }}
        INPUT_STRICT: ${{ inputs.strict }}
        INPUT_PLAN_FILE: ${{ inputs.plan-file }}
        INPUT_AUTO_APPROVE: ${{ inputs.auto-approve }}
        INPUT_MAX_DELETES: ${{ inputs.max-deletes }}
        INPUT_ALLOW_UNVERIFIED: ${{ inputs.allow-unverified }}
        INPUT_PARALLELISM: ${{ inputs.parallelism }}
        INPUT_OVERWRITE_EDITS: ${{ inputs.overwrite-edits }}
        INPUT_PROJECT: ${{ inputs.project }}
        INPUT_ENTRYPOINT: ${{ inputs.entrypoint }}
        INPUT_SKIP_UNSUPPORTED: ${{ inputs.skip-unsupported }}
        INPUT_INSTALL: ${{ inputs.install }}
        INPUT_DEPLOYED: ${{ inputs.deployed }}
        INPUT_TAG: ${{ inputs.tag }}
        INPUT_LAST_FAILED: ${{ inputs.last-failed }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_REPEAT: ${{ inputs.repeat }}
        INPUT_RETRIES: ${{ inputs.retries }}
        INPUT_MAX_RERUNS: ${{ inputs.max-reruns }}
        INPUT_FROM_SERVICE: ${{ inputs.from-service }}
        INPUT_LAST: ${{ inputs.last }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_TOLERANCE: ${{ inputs.tolerance }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_COMMENT: ${{ inputs.comment }}
      # With exec, a cancelled job's signal reaches evalsync, which finishes the calls in flight.
      run: exec "$PYTHON" -I -X utf8 -m uip_evalsync.cli.action

    # A failed or canceled apply has also recorded its writes.
    - id: push-record
      name: Push the apply record
      if: ${{ always() && (inputs.command == 'apply' || inputs.command == 'push-record') }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        EVALSYNC_RECORD_SERVER: ${{ github.server_url }}
        EVALSYNC_RECORD_TOKEN: ${{ inputs.github-token }}
        GCM_INTERACTIVE: never
        GIT_TERMINAL_PROMPT: "0"
      run: |
        warning=$(bash "$GITHUB_ACTION_PATH/scripts/evalsync-record.sh" push) ||
          echo "::warning title=evalsync::$warning The push needs 'contents: write'."

    - id: comment
      name: Comment on the pull request
      if: ${{ !cancelled() && (steps.run.outputs.markdown-file || inputs.command == 'comment') }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        INPUT_COMMAND: ${{ inputs.command }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
        INPUT_ENVIRONMENT: ${{ inputs.environment }}
        INPUT_TARGET: ${{ inputs.target }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_TAG: ${{ inputs.tag }}
        INPUT_CHANGES: ${{ steps.run.outputs.changes }}
        INPUT_MARKDOWN_FILE: ${{ steps.run.outputs.markdown-file || inputs.markdown-file }}
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
      run: exec "$PYTHON" -I -X utf8 -m uip_evalsync.cli.action.comments
