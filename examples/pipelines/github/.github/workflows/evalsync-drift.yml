# Each night: fails if someone has changed the service, and offers those edits as one pull request.
# It refreshes that request until someone adds a commit, and the request's checks need approval.
# It also fails if a set's latest run on the service failed, or scored below its minScore.
# GitHub notifies whoever last changed the `cron` line. evalsync-apply.yml has the set-up.
name: evalsync drift

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: evalsync-drift-${{ github.ref }}

jobs:
  drift:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: write
      pull-requests: write
    strategy:
      fail-fast: false
      matrix:
        environment: [production]
    environment: ${{ matrix.environment }}-plan
    steps:
      - uses: actions/checkout@v7
        with:
          # The history tells edits on the service from commits that are not applied yet.
          fetch-depth: 0
          persist-credentials: false
      - id: drift
        uses: OWNER/evalsync@REF
        with:
          command: drift
          environment: ${{ matrix.environment }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}
      - id: pull
        if: ${{ !cancelled() && steps.drift.outputs.changes != '' }}
        uses: OWNER/evalsync@REF
        with:
          command: pull
          environment: ${{ matrix.environment }}
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}
      # Also where some edits could not be written: the rest are still worth keeping. The report
      # lists those edits, and the conflicts with commits.
      - name: Open, refresh or close the pull request
        if: ${{ !cancelled() && steps.pull.outputs.changes != '' }}
        shell: bash
        env:
          AUTHOR: github-actions[bot]
          BRANCH: evalsync/edits-${{ matrix.environment }}
          CHANGES: ${{ steps.pull.outputs.changes }}
          GH_TOKEN: ${{ github.token }}
          REPORT: ${{ steps.pull.outputs.markdown-file }}
          TITLE: Keep the edits made on ${{ matrix.environment }}
        run: |
          # A fork can have a branch of the same name.
          number=$(gh pr list --head "$BRANCH" --json number,isCrossRepository \
            --jq 'map(select(.isCrossRepository | not))[0].number // empty')
          if [ -n "$number" ]; then
            authors=$(git log --no-merges --format=%an "HEAD..origin/$BRANCH")
            if [ "$authors" != "$AUTHOR" ]; then
              echo "::warning::Someone has added commits to #$number, so it is left as it is."
              exit 0
            fi
          fi
          if [ "$CHANGES" = false ]; then
            if [ -n "$number" ]; then
              gh pr close "$number" --comment "There are no edits left to write."
            fi
            exit 0
          fi
          git add --all
          git -c user.name="$AUTHOR" -c user.email="41898282+$AUTHOR@users.noreply.github.com" \
            commit --quiet --message "$TITLE"
          if [ -z "$number" ] || ! git diff --quiet HEAD "origin/$BRANCH"; then
            git -c credential.helper='!gh auth git-credential' \
              push --force-with-lease origin "HEAD:refs/heads/$BRANCH"
          fi
          if [ -n "$number" ]; then
            gh pr edit "$number" --body-file "$REPORT"
          else
            gh pr create --base main --head "$BRANCH" --title "$TITLE" --body-file "$REPORT"
          fi

  # Reads the runs that schedules and people have started. It starts none.
  scores:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        environment: [production]
    environment: ${{ matrix.environment }}-plan
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - id: scores
        uses: OWNER/evalsync@REF
        with:
          command: scores
          environment: ${{ matrix.environment }}
          from-service: true
        env:
          UIPATH_URL: ${{ vars.UIPATH_URL }}
          UIPATH_TENANT_ID: ${{ vars.UIPATH_TENANT_ID }}
          UIPATH_CLIENT_ID: ${{ vars.UIPATH_CLIENT_ID }}
          UIPATH_CLIENT_SCOPE: ${{ vars.UIPATH_CLIENT_SCOPE || 'OR.Default' }}
          UIPATH_CLIENT_SECRET: ${{ secrets.UIPATH_CLIENT_SECRET }}
      # The report holds live cases, and whoever can read the repository can read artifacts.
      - name: Encrypt the report
        if: ${{ !cancelled() && steps.scores.outputs.html-file != '' }}
        shell: bash
        env:
          EVALSYNC_PASSPHRASE: ${{ secrets.EVALSYNC_PASSPHRASE }}
          REPORT: ${{ steps.scores.outputs.html-file }}
        run: |
          if [ "${#EVALSYNC_PASSPHRASE}" -lt 32 ]; then
            echo "Set the secret EVALSYNC_PASSPHRASE to 32 or more random characters." >&2
            exit 1
          fi
          gpg --batch --passphrase-fd 3 --output scores.html.gpg --symmetric "$REPORT" \
            3<<< "$EVALSYNC_PASSPHRASE"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: scores-${{ matrix.environment }}
          path: scores.html.gpg
          if-no-files-found: ignore
          overwrite: true
          retention-days: 7
