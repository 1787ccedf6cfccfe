"""recorder.cjs, preloaded into small programs that use each form of `fetch`."""

import json
import os
import shutil
import subprocess

import pytest

from fakes.server import DISCONNECT, LoopbackServer, Response
from fakes.uip import find_node
from uip_evalsync.backends.uip import recorder
from uip_evalsync.errors import TransientError

TOKEN = "token-of-the-login-0123"
EXACT_JSON = '{"n": 9007199254740993, "text": "東京"}'
PRELUDE = f"""
const at = (path) => process.argv[1] + path;
const headers = {{ Authorization: "Bearer {TOKEN}", "X-Other": "private-header" }};
const status = (call) => call.then((response) => response.status, () => "failed");
"""


@pytest.fixture
def server():
    def handle_request(request):
        loopback_server.requests.append(request)
        if request.path.endswith("gone"):
            return DISCONNECT
        if request.path.endswith("garbled"):
            return Response(200, b"not gzip", {"Content-Encoding": "gzip"})
        if request.path.endswith("busy"):
            echoed_header = 2 * request.headers["Authorization"].encode()
            return Response(429, echoed_header, {"Retry-After": 7, "Set-Cookie": "private-cookie"})
        return Response(
            200, b"x" * 3_000_000 if request.path.endswith("big") else EXACT_JSON.encode()
        )

    loopback_server = LoopbackServer(handle_request)
    loopback_server.requests = []
    yield loopback_server
    loopback_server.close()


def run_with_recorder(server, program, *, should_block_writes=False, **environment):
    """Run `program` with the recorder, and return its stdout words, stderr and exchanges."""
    result = subprocess.run(
        [
            find_node(),
            "--expose-gc",
            "--input-type=module",
            "--eval",
            PRELUDE + program,
            server.origin,
        ],
        env=recorder.add_recorder(
            {"PATH": os.environ["PATH"], **environment}, should_block_writes=should_block_writes
        ),
        capture_output=True,
        check=True,
    )
    _, exchanges = recorder.parse_records("x", result.stderr.decode())
    return result.stdout.decode().split(), result.stderr.decode(), exchanges


def test_service_calls_are_recorded_unchanged_without_credentials(server):
    program = f"""
        const body = {json.dumps(EXACT_JSON)};
        await fetch(at("/token?next=/agentsruntime_/"), {{ method: "POST", body: "private" }});
        const first = await fetch(at("/agentsruntime_/a?b=c"), {{ method: "post", body, headers }});
        await fetch(new Request(at("/agentsruntime_/a"), {{ method: "PUT", body, headers }}));
        await fetch(new URL(at("/agentsruntime_/a")), {{ method: "PUT", body: Buffer.from(body) }});
        await fetch(at("/agentsruntime_/busy"), {{ headers }});
        console.log(await first.text() === body, await status(fetch(at("/agentsruntime_/gone"))));
        process.stderr.write("half a line");
        await fetch(at("/agentsruntime_/big"));
        process.exit();
    """
    stdout, stderr, exchanges = run_with_recorder(server, program)

    assert stdout == ["true", "failed"]
    assert [(item.method, item.body, item.status, item.response_body) for item in exchanges] == [
        ("POST", EXACT_JSON, 200, EXACT_JSON),
        *[("PUT", EXACT_JSON, 200, EXACT_JSON)] * 2,
        ("GET", "", 429, 2 * "Bearer [redacted]"),
        ("GET", "", 0, ""),
        ("GET", "", 200, "x" * 3_000_000),
    ]
    assert (exchanges[0].url, exchanges[3].retry_after) == (
        f"{server.origin}/agentsruntime_/a?b=c",
        "7",
    )
    assert TOKEN not in stderr and "private" not in stderr
    assert [item.text for item in server.requests[1:4]] == [EXACT_JSON] * 3
    assert server.requests[2].headers["Authorization"] == f"Bearer {TOKEN}"


def test_token_in_request_object_is_redacted_and_stream_is_not_consumed(server):
    program = """
        await fetch(new Request(at("/agentsruntime_/busy"), { headers }));
        await fetch(at("/agentsruntime_/a"), {
          method: "PUT", body: new Blob(["flow"]).stream(), duplex: "half",
          headers: { "Content-Length": 4 },
        });
        console.log(await status(fetch(at("/agentsruntime_/garbled"))));
    """
    stdout, stderr, exchanges = run_with_recorder(server, program)

    assert TOKEN not in stderr and server.requests[1].text == "flow"
    assert stdout == ["200"] and [item.status for item in exchanges] == [429, 200, 0]


def test_record_is_written_to_full_pipe(server, tmp_path, monkeypatch):
    (tmp_path / "narrow.cjs").write_text(f"""
        const fs = require("node:fs"), write = fs.writeSync;
        let isFull = false;
        fs.writeSync = (file, bytes) => {{
          if ((isFull = !isFull)) throw {{ code: "EAGAIN" }};
          return write(file, bytes.subarray(0, 7));
        }};
        require({json.dumps(str(recorder.SCRIPT_PATH))});
    """)
    monkeypatch.setattr(recorder, "SCRIPT_PATH", tmp_path / "narrow.cjs")
    _, _, [exchange] = run_with_recorder(server, 'await fetch(at("/agentsruntime_/a"));')
    assert exchange.response_body == EXACT_JSON


def test_response_is_readable_after_garbage_collection(server):
    program = """
        const response = await fetch(at("/agentsruntime_/a"));
        for (let round = 0; round < 3; round++) {
          gc();
          await new Promise((resolve) => setTimeout(resolve));
        }
        console.log((await response.json()).text);
    """
    assert run_with_recorder(server, program)[0] == ["東京"]


def test_replaced_fetch_is_recorded_once_as_sent(server, tmp_path, monkeypatch):
    unusual_directory = tmp_path / 'a b\\c "d" é'
    unusual_directory.mkdir()
    monkeypatch.setattr(
        recorder, "SCRIPT_PATH", shutil.copy(recorder.SCRIPT_PATH, unusual_directory)
    )
    program = """
        const plain = fetch;
        globalThis.fetch = (url) => plain(`${url}?added`);
        await fetch(at("/agentsruntime_/wrapped"));
        globalThis.fetch = async () => new Response("its own");
        await fetch(at("/agentsruntime_/replaced"));
        const last = fetch;
        Object.defineProperty(globalThis, "fetch", { value: (url) => last(url) });
        await fetch(at("/agentsruntime_/defined"));
        console.log(process.title);
    """
    stdout, _, exchanges = run_with_recorder(server, program, NODE_OPTIONS="--title=users-own")

    assert stdout == ["users-own"]
    actual_requests = [(item.url.rpartition("/")[2], item.response_body) for item in exchanges]
    assert actual_requests == [
        ("wrapped?added", EXACT_JSON),
        ("replaced", "its own"),
        ("defined", "its own"),
    ]


def test_block_writes_allows_only_get_on_every_route(server):
    program = """
        console.log(
          await status(fetch(at("/agentsruntime_/read"))),
          await status(fetch(at("/orchestrator_/start"), { method: "POST", body: "private" })),
          await status(fetch(new Request(at("/agentsruntime_/a"), { method: "DELETE" }))),
          await status(fetch(at("/agentsruntime_/start"), { method: "POST", body: "{}" })),
        );
    """
    stdout, stderr, exchanges = run_with_recorder(server, program, should_block_writes=True)

    assert stdout == ["200", "failed", "failed", "failed"]
    assert [item.method for item in server.requests] == ["GET"]
    actual_requests = [(item.method, item.body, item.is_blocked) for item in exchanges]
    assert actual_requests == [("GET", "", False), ("DELETE", "", True), ("POST", "{}", True)]
    assert "private" not in stderr
    with pytest.raises(TransientError, match="truncated"):
        recorder.parse_records("x", stderr[:-9])
