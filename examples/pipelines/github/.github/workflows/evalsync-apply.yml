# On a merge, or by hand: saves a plan for each process that has changes, then applies just that.
# To approve each apply, give the `production` environment required reviewers. Without them the
# delete guard still stops a large delete, until someone runs this by hand with max-deletes.
# Every job fetches the whole history, and the Action fetches the apply record (refs/evalsync/*):
# from these evalsync identifies edits that were made on the service. An apply pushes the record.
#
# One-time set-up, for all of these workflows:
# 1. Enter the settings that evalsync's docs/ci.md lists under Settings > Secrets and variables >
#    Actions.
# 2. Give the environment `production-plan` credentials that can only read, since any branch can use
#    them.
# 3. Give the environment `production` credentials that can write, `main` as its only branch, and
#    required reviewers. In a private repository, environments need a paid plan, and required
#    reviewers need Enterprise.
# 4. Turn on "Allow GitHub Actions to create and approve pull requests", for evalsync-drift.yml.
#
# For a second environment, add it to each matrix in evalsync-plan.yml and evalsync-drift.yml, and
# copy this file with `production` replaced.
# On Enterprise Server, use version 3 of the artifact actions, without `overwrite` and `archive`.
# There `gh` needs GH_HOST, and GH_ENTERPRISE_TOKEN in place of GH_TOKEN.
name: evalsync apply production

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      max-deletes:
        description: Allow up to this many deletes in each process. Empty keeps the delete guard.
        type: string
      overwrite-edits:
        description: Undo edits that were made on the service, which are otherwise held back.
        type: boolean

permissions:
  contents: read

# One run at a time, from its plans to its applies, and none is cancelled halfway. A new run
# replaces the one that waits in its group, so runs from other branches get groups of their own.
concurrency:
  group: evalsync-apply-production-${{ github.ref }}
  cancel-in-progress: false

env:
  ENVIRONMENT: production

jobs:
  find:
    # A run by hand can start from any branch, and only main has been reviewed.
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    environment: production-plan
    outputs:
      changes: ${{ steps.plan.outputs.changes }}
      targets: ${{ steps.plan.outputs.targets }}
      unchanged-targets: ${{ steps.plan.outputs.unchanged-targets }}
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: plan
        uses: OWNER/evalsync@REF
        with:
          command: plan
          environment: ${{ env.ENVIRONMENT }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}

  # A clean plan is applied too, which updates the apply record. That writes nothing to the service,
  # so it needs neither the write credentials nor an approval.
  record:
    needs: find
    if: needs.find.outputs.unchanged-targets != '[]'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
    environment: production-plan
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: plan
        uses: OWNER/evalsync@REF
        with:
          command: plan
          environment: ${{ env.ENVIRONMENT }}
          target: ${{ needs.find.outputs.unchanged-targets }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}
      - if: steps.plan.outputs.changes == 'false'
        uses: OWNER/evalsync@REF
        with:
          command: apply
          environment: ${{ env.ENVIRONMENT }}
          target: ${{ needs.find.outputs.unchanged-targets }}
          plan-file: ${{ steps.plan.outputs.json-file }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}

  plan:
    needs: find
    if: needs.find.outputs.changes == 'true'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      matrix:
        target: ${{ fromJSON(needs.find.outputs.targets) }}
    environment: production-plan
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - id: plan
        uses: OWNER/evalsync@REF
        with:
          command: plan
          environment: ${{ env.ENVIRONMENT }}
          target: ${{ matrix.target }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}
      # Plans and backups hold live cases, and whoever can read the repository can read artifacts.
      - name: Encrypt the plan
        shell: bash
        env:
          EVALSYNC_PASSPHRASE: ${{ secrets.EVALSYNC_PASSPHRASE }}
          PLAN: ${{ steps.plan.outputs.json-file }}
        run: |
          if [ "${#EVALSYNC_PASSPHRASE}" -lt 32 ]; then
            echo "Set the secret EVALSYNC_PASSPHRASE to 32 or more random characters." >&2
            exit 1
          fi
          gpg --batch --passphrase-fd 3 --output plan.json.gpg --symmetric "$PLAN" \
            3<<< "$EVALSYNC_PASSPHRASE"
      - uses: actions/upload-artifact@v7
        with:
          name: plan-${{ strategy.job-index }}
          path: plan.json.gpg
          overwrite: true
          retention-days: 3

  apply:
    needs: [find, plan]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.find.outputs.targets) }}
    environment: production
    steps:
      - name: Refuse a commit that is no longer the head of main
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/git/ref/heads/main" --jq .object.sha)
          if [ "$head" != "$GITHUB_SHA" ]; then
            echo "main has moved on to $head. If no run applies that commit, start one by hand." >&2
            exit 1
          fi
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/download-artifact@v8
        with:
          name: plan-${{ strategy.job-index }}
      - name: Decrypt the plan
        shell: bash
        env:
          EVALSYNC_PASSPHRASE: ${{ secrets.EVALSYNC_PASSPHRASE }}
        run: |
          gpg --batch --passphrase-fd 3 --output plan.json --decrypt plan.json.gpg \
            3<<< "$EVALSYNC_PASSPHRASE"
      - uses: OWNER/evalsync@REF
        # Less than the job's limit, so that the record is still pushed and the backup uploaded.
        timeout-minutes: 50
        with:
          command: apply
          environment: ${{ env.ENVIRONMENT }}
          target: ${{ matrix.target }}
          plan-file: plan.json
          max-deletes: ${{ inputs.max-deletes }}
          overwrite-edits: ${{ inputs.overwrite-edits }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}
      # A timeout ends every step inside the Action, including its push of the apply record.
      - if: failure() || cancelled()
        uses: OWNER/evalsync@REF
        timeout-minutes: 3
        with:
          command: push-record
      - name: Encrypt the backup
        if: always()
        shell: bash
        env:
          EVALSYNC_PASSPHRASE: ${{ secrets.EVALSYNC_PASSPHRASE }}
        run: |
          if [ -d .evalsync/backups ]; then
            tar -cf - .evalsync | gpg --batch --passphrase-fd 3 --output backup.tar.gpg --symmetric \
              3<<< "$EVALSYNC_PASSPHRASE"
          fi
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: backup-${{ strategy.job-index }}-attempt-${{ github.run_attempt }}
          path: backup.tar.gpg
          if-no-files-found: ignore
          retention-days: 7
