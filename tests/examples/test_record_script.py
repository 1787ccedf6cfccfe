"""evalsync-record.sh, against a bare repository on disk and over HTTP."""

import os
import subprocess
import threading
from base64 import b64encode
from copy import copy
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipelines import PIPELINES_DIRECTORY
from workspace import REPOSITORY

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs bash")
SCRIPT = REPOSITORY / "scripts/evalsync-record.sh"
WRITE_TOKEN = "write-token"


class Clone:
    def __init__(self, project, origin, name):
        self.project = copy(project)
        self.project.directory = project.directory.parent / name
        flags = ("--quiet", "--template=", "--config=maintenance.auto=false")
        project.run_git("clone", *flags, origin, self.project.directory)

    def write_record(self, name, message):
        """Point the record `name` to a new parentless commit, and return that commit."""
        commit = self.project.run_git("commit-tree", "HEAD^{tree}", "-m", message).strip()
        self.project.run_git("update-ref", f"refs/evalsync/{name}", commit)
        return commit

    def run_script(self, command, **variables):
        env = self.project.env | {"GIT_TERMINAL_PROMPT": "0"} | variables
        options = {"cwd": self.project.directory, "env": env, "capture_output": True, "text": True}
        return subprocess.run(["bash", SCRIPT, command], **options)


def read_records(project, directory):
    template = "--format=%(refname:lstrip=2) %(objectname)"
    output = project.run_git("-C", directory, "for-each-ref", template, "refs/evalsync/")
    return dict(map(str.split, output.splitlines()))


@pytest.fixture
def origin(project, tmp_path):
    project.commit_files()
    project.run_git("clone", "--quiet", "--bare", "--template=", ".", tmp_path / "origin.git")
    return tmp_path / "origin.git"


@pytest.fixture
def clones(project, origin):
    """Two clones that have fetched the records `staging` and `production`."""
    first_clone, second_clone = Clone(project, origin, "first"), Clone(project, origin, "second")
    for name in ("staging", "production"):
        first_clone.write_record(name, "initial")
    assert first_clone.run_script("push").returncode == 0
    assert second_clone.run_script("fetch").returncode == 0
    return first_clone, second_clone


def test_pipelines_ship_the_same_script():
    copies = list(PIPELINES_DIRECTORY.rglob(SCRIPT.name))
    assert [path.read_bytes() for path in copies] == [SCRIPT.read_bytes()] * 2


def test_concurrent_environments_keep_each_others_records(project, origin, clones):
    expected = {
        name: clone.write_record(name, f"applied to {name}")
        for name, clone in zip(("staging", "production"), clones, strict=True)
    }
    assert [clone.run_script("push").returncode for clone in clones] == [0, 0]
    assert read_records(project, origin) == expected


def test_push_keeps_a_record_that_changed_since_the_fetch(project, origin, clones):
    first_clone, second_clone = clones
    expected = first_clone.write_record("staging", "first")
    second_clone.write_record("staging", "second")
    first_clone.run_script("push")
    result = second_clone.run_script("push")
    assert result.returncode == 1 and "Could not push" in result.stdout
    assert read_records(project, origin)["staging"] == expected


def test_fetch_replaces_only_records_that_changed_on_origin(project, clones):
    first_clone, second_clone = clones
    second_clone.project.run_git("config", "fetch.prune", "true")
    expected = {
        name: second_clone.write_record(name, "not pushed") for name in ("production", "dev")
    }
    expected["staging"] = first_clone.write_record("staging", "pushed")
    first_clone.run_script("push")
    assert second_clone.run_script("fetch").returncode == 0
    assert read_records(project, second_clone.project.directory) == expected


class _GitHandler(BaseHTTPRequestHandler):
    """Serves `git http-backend`. `read-token` may fetch, and WRITE_TOKEN may also push."""

    def handle_request(self):
        credentials = self.headers.get_all("Authorization", [])
        self.server.credentials += credentials
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        can_push = credentials == [encode_token(WRITE_TOKEN)]
        can_fetch = can_push or credentials == [encode_token("read-token")]
        if not (can_push if "receive-pack" in self.path else can_fetch):
            self.send_response(403 if can_fetch else 401)
            self.send_header("WWW-Authenticate", "Basic")
            self.end_headers()
            return
        path, _, query = self.path.partition("?")
        env = self.server.env | {
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
        }
        response = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + response)

    do_GET = do_POST = handle_request

    def log_message(self, *_):
        pass


def encode_token(token):
    return "Basic " + b64encode(f"x-access-token:{token}".encode()).decode()


READ_HEADER = "Authorization: " + encode_token("read-token")


@pytest.fixture
def server(project, origin):
    with HTTPServer(("127.0.0.1", 0), _GitHandler) as server:
        server.credentials, server.host = [], f"127.0.0.1:{server.server_port}"
        settings = {"GIT_PROJECT_ROOT": str(origin.parent), "GIT_HTTP_EXPORT_ALL": "1"}
        server.env = project.env | settings | {"REMOTE_USER": "job"}
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("http.http://{host}/.extraheader", READ_HEADER),
        ("http.http://{host}/origin.git.extraheader", READ_HEADER),
        ("remote.origin.url", "http://x-access-token:read-token@{host}/origin.git"),
        ("url.http://x-access-token:read-token@{host}/.insteadOf", "http://{host}/"),
    ],
    ids=["host-header", "repository-header", "url", "url-rewrite"],
)
def test_token_overrides_read_only_checkout_credentials(project, origin, server, key, value):
    clone = Clone(project, origin, "job")
    clone.project.run_git("config", "remote.origin.url", f"http://{server.host}/origin.git")
    clone.project.run_git("config", key.format(host=server.host), value.format(host=server.host))
    assert clone.run_script("fetch").returncode == 0
    commit = clone.write_record("production", "applied")
    assert clone.run_script("push").returncode == 1
    result = clone.run_script("push", EVALSYNC_RECORD_TOKEN=WRITE_TOKEN)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    assert read_records(project, origin) == {"production": commit}


@pytest.mark.parametrize(("trusted_host", "exit_code"), [("{host}", 0), ("127.0.0.1:1", 1)])
def test_token_is_sent_only_to_its_server(project, origin, server, trusted_host, exit_code):
    clone = Clone(project, origin, "job")
    clone.project.run_git("config", "remote.origin.url", f"http://{server.host}/origin.git")
    trusted_server = "http://" + trusted_host.format(host=server.host)
    result = clone.run_script(
        "fetch", EVALSYNC_RECORD_TOKEN=WRITE_TOKEN, EVALSYNC_RECORD_SERVER=trusted_server
    )
    assert result.returncode == exit_code
    assert (encode_token(WRITE_TOKEN) in server.credentials) == (exit_code == 0)


def test_token_authenticates_when_git_drops_user_name_of_url(project, origin, server):
    clone = Clone(project, origin, "job")
    url = f"http://{server.host}/origin.git"
    clone.project.run_git("config", "remote.origin.url", url)
    # Git 2.56 drops the user name without this rewrite.
    clone.project.run_git("config", f"url.{url}.insteadOf", url.replace("//", "//x-access-token@"))
    assert clone.run_script("fetch", EVALSYNC_RECORD_TOKEN=WRITE_TOKEN).returncode == 0
