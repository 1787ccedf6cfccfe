#!/usr/bin/env bash
# Fetches or pushes evalsync's apply records (refs/evalsync/*), which `git pull` and `git push` omit.
#
#   bash evalsync-record.sh fetch    before plan, apply, drift or pull --update
#   bash evalsync-record.sh push     after apply, even one that failed
#
# On failure it prints the consequence to standard output, and exits with 1.
#
#   EVALSYNC_RECORD_REFS    The records' prefix on origin. Default: refs/evalsync
#   EVALSYNC_RECORD_TOKEN   A token for origin, tried before the checkout's own credentials
#   EVALSYNC_RECORD_SERVER  If set, the only server that receives the token
set -uo pipefail

remote_prefix=${EVALSYNC_RECORD_REFS:-refs/evalsync}
# Holds each record as it was on origin at the last fetch or push.
tracking_prefix=refs/evalsync-origin

# Usage: call_origin GIT_COMMAND OPTION REFSPEC
call_origin() {
  local url helper
  if [ -n "${EVALSYNC_RECORD_TOKEN:-}" ]; then
    # The user name and the empty settings displace the credentials that the checkout configured.
    url=$(git config remote.origin.url | sed -E 's#^(https?://)([^/@]*@)?#\1x-access-token@#')
    # The helper reads the token from its environment, so no command line contains it.
    # It repeats the user name, because git 2.56 does not keep the URL's after a 401 response.
    # shellcheck disable=SC2016
    helper='!printf "username=x-access-token\npassword=%s\n" "$EVALSYNC_RECORD_TOKEN"; :'
    git -c "http.$url.extraHeader=" -c credential.helper= \
      -c "credential${EVALSYNC_RECORD_SERVER:+.$EVALSYNC_RECORD_SERVER}.helper=$helper" \
      "$1" --quiet "$2" "$url" "$3" >&2 && return
  fi
  git "$1" --quiet "$2" origin "$3" >&2
}

resolve_ref() {
  git rev-parse --quiet --verify "$1"
}

list_refs() {
  git for-each-ref --format='%(objectname) %(refname:lstrip=2)' "$1/"
}

fetch_records() {
  local previous_refs commit name
  previous_refs=$(list_refs "$tracking_prefix") || return
  call_origin fetch --prune "+$remote_prefix/*:$tracking_prefix/*" || return
  list_refs "$tracking_prefix" | while read -r commit name; do
    # If origin's record is unchanged, a local one that differs is newer.
    if [[ $previous_refs != *"$commit $name"* || -z $(resolve_ref "refs/evalsync/$name") ]]; then
      git update-ref "refs/evalsync/$name" "$commit" || exit
    fi
  done
}

push_records() {
  local commit name fetched_commit exit_code=0
  while read -r -u 3 commit name; do
    fetched_commit=$(resolve_ref "$tracking_prefix/$name")
    if [ "$commit" != "$fetched_commit" ]; then
      # A record has no parent commit, so the push is forced, but only over the fetched record.
      call_origin push "--force-with-lease=$remote_prefix/$name:$fetched_commit" \
        "$commit:$remote_prefix/$name" &&
        git update-ref "$tracking_prefix/$name" "$commit" || exit_code=1
    fi
  done 3< <(list_refs refs/evalsync)
  return "$exit_code"
}

case "${1:-}" in
  fetch) fetch_records && exit ;;
  push) push_records && exit ;;
  *) echo "usage: $0 fetch|push" >&2 && exit 2 ;;
esac
echo "Could not $1 evalsync's apply record. Without a current record, evalsync relies on git" \
  "history, so it can hold back a change of your own or overwrite a value that someone restored."
exit 1
