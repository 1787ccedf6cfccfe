"""The Action's last step: creates or updates one comment on the pull request."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import httpx

from uip_evalsync import __version__
from uip_evalsync.cli.action import inputs, runner
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.report.markdown.syntax import format_code_span
from uip_evalsync.text.redaction import register_credential

_SCOPE_INPUTS = ("environment", "working-directory", "paths", "target")
_RUN_URL = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}"
_PAGE_SIZE = 100
_MAX_PAGES = 100
_TIMEOUT_SECONDS = 30


def run_comment_step() -> int:
    """Post the report in `markdown-file`, and return the exit code. An API error only warns."""
    register_credential(inputs.read_text("github-token"))
    try:
        _post_report(Path(inputs.read_text("markdown-file")).read_text("utf-8", errors="replace"))
    except OSError as error:
        runner.write_annotation("error", f"cannot read the markdown-file: {error}")
        return ExitCode.ERROR
    except (EvalsyncError, httpx.HTTPError, ValueError) as error:
        cause = f"The comment is not up to date, so read the job summary: {error}"
        runner.write_annotation("warning", *cause.splitlines())
    return ExitCode.OK


def _post_report(markdown: str) -> None:
    """Post `markdown` on the pull request, if there is one and the inputs allow it."""
    command, mode = inputs.read_text("command").lower(), inputs.read_comment_mode()
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    pull_request = event.get("pull_request")
    if not pull_request or command in ("validate", "pull") or mode == "never":
        return
    scope = [inputs.read_lines(name) for name in _SCOPE_INPUTS]
    if command in ("run", "comment", "scores"):
        scope.append(["scores" if command == "scores" else "run", *inputs.read_lines("tag")])
    marker = f"<!-- evalsync:{hashlib.sha256(json.dumps(scope).encode()).hexdigest()[:16]} -->"
    commit = format_code_span(pull_request["head"]["sha"][:7])
    footer = f"<sub>For commit {commit}. [Full log]({_RUN_URL.format(**os.environ)})</sub>"
    payload = {"body": f"{marker}\n{markdown}\n{footer}\n"}
    issues_path = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues"
    list_path = f"{issues_path}/{int(pull_request['number'])}/comments"
    with _create_client() as client:
        comment_ids = _find_comment_ids(client, list_path, marker)
        paths = [f"{issues_path}/comments/{comment_id}" for comment_id in comment_ids]
        if paths:
            _check_response(client.patch(paths[0], json=payload))
        elif mode == "always" or inputs.read_text("changes") != "false":
            _check_response(client.post(list_path, json=payload))
        for duplicate_path in paths[1:]:  # created by concurrent first runs
            _check_response(client.delete(duplicate_path))


def _create_client() -> httpx.Client:
    headers = {
        "Accept": "application/vnd.github+json",
        "Authorization": f"Bearer {inputs.read_text('github-token')}",
        "User-Agent": f"evalsync/{__version__}",
        "X-GitHub-Api-Version": "2022-11-28",
    }
    url = os.environ["GITHUB_API_URL"]
    return httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT_SECONDS)


def _check_response(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    hint = "the job needs `pull-requests: write`, which a fork's pull request cannot have"
    is_denied = response.status_code in (httpx.codes.FORBIDDEN, httpx.codes.NOT_FOUND)
    cause = f"GitHub responded {response.status_code} to {response.request.method}"
    raise EvalsyncError(cause, hint if is_denied else "")


def _find_comment_ids(client: httpx.Client, list_path: str, marker: str) -> Iterator[int]:
    """Yield the ids of the comments at `list_path` that the token's user started with `marker`."""
    user = client.get("/user")  # denied to a workflow's or an app's token, which comments as a bot
    login = None if user.is_client_error else _check_response(user).json()["login"]
    # Pages are counted, so that the token is never sent to a URL from a response.
    for page in range(1, _MAX_PAGES + 1):
        response = client.get(list_path, params={"per_page": _PAGE_SIZE, "page": page})
        for comment in _check_response(response).json():
            # Anyone can paste the marker, and could then edit a plan written into their comment.
            author = comment.get("user") or {}
            is_author = author.get("login") == login if login else author.get("type") == "Bot"
            if is_author and str(comment.get("body")).startswith(marker):
                yield int(comment["id"])
        if "next" not in response.links:
            return
    raise EvalsyncError(f"there are more than {_MAX_PAGES} pages of comments")


if __name__ == "__main__":
    sys.exit(run_comment_step())
