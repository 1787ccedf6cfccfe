"""Puts uip.mjs on PATH as `uip`, in front of a FakeService, and configures each invocation."""

import json
import os
import shlex
import shutil
import time
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import pytest

from fakes.server import LoopbackServer, Response
from fakes.service import TOKEN
from fakes.store import FOLDER

TENANT_ID = "7e4a4700-1111-4222-8333-000000000009"
_PRINTED_FIELDS = {
    "evaluator": "externalId name description evaluatorTypeId version",
    "eval-set": "name description batchSize evaluatorRefs",
    "evaluation": "evalSetId name inputs expectedOutput expectedBehavior simulations",
    "schedule": "evalSetId cronExpression status",
}


def find_node():
    """Return Node's path. Without Node, skip the test unless EVALSYNC_TESTS_NEED_NODE is set."""
    path = shutil.which("node")
    if not path:
        end_test = pytest.fail if os.environ.get("EVALSYNC_TESTS_NEED_NODE") else pytest.skip
        end_test("this test needs Node.js, and `node` is not on PATH")
    return path


class UipCall(NamedTuple):
    arguments: list
    environment: dict

    @property
    def verb(self):
        """The subcommand, such as `eval evaluator list`."""
        return " ".join(argument for argument in self.arguments[:3] if not argument.startswith("-"))


class UipOutput(NamedTuple):
    exit_code: int
    stdout: str = ""
    stderr: str = ""


def build_success(data):
    return UipOutput(0, json.dumps({"Result": "Success", "Data": data}))


def build_failure(exit_code, message, retry="RetryWillNotFix"):
    envelope = {"Result": "Failure", "ErrorCode": "unknown_error", "Message": message}
    return UipOutput(
        exit_code, json.dumps(envelope | {"Instructions": "See --help.", "Retry": retry})
    )


class FakeUip:
    def __init__(self, service, directory, start_seconds=0.0):
        command = [find_node(), str(Path(__file__).with_suffix(".mjs"))]
        self.service = service
        self.directory = directory
        self.start_seconds = start_seconds
        host, organization, tenant = service.url.rsplit("/", 2)
        self.login = {
            "Status": "Logged in",
            "BaseUrl": host,
            "Organization": organization,
            "Tenant": tenant,
        }
        self.bypasses_fetch = True
        """Whether it sends requests without `fetch`, so that none is recorded."""
        self.recases_keys = False
        self.printed_fields = {
            kind: set(fields.split()) for kind, fields in _PRINTED_FIELDS.items()
        }
        self.unlisted_folders = set()
        self.calls = []
        self.on_start = lambda call: None
        """Called with each UipCall before it runs. A returned dict overrides the settings."""
        self._server = LoopbackServer(self._handle_request)
        directory.mkdir(parents=True, exist_ok=True)
        script = f'#!/bin/sh\nexec {shlex.join(command)} {self._server.server_port} "$@"\n'
        (directory / "uip").write_text(script, encoding="utf-8")
        (directory / "uip").chmod(0o755)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.close()

    def build_environment(self, base_environment):
        """Return `base_environment` as it is after `uip login`, with no UiPath variable."""
        # Node would parse every certificate in NODE_EXTRA_CA_CERTS at each start.
        excluded_prefixes = ("UIPATH_", "NODE_")
        inherited_variables = {
            name: value
            for name, value in base_environment.items()
            if not name.startswith(excluded_prefixes)
        }
        return inherited_variables | {
            "PATH": f"{self.directory}{os.pathsep}{base_environment.get('PATH', '')}"
        }

    def override_output(self, verb, output, *, times=1, takes_effect=False):
        """Make the next `times` calls of `verb` print `output`."""
        remaining_calls = iter(range(times))

        def override_settings(call):
            if call.verb == verb and next(remaining_calls, None) is not None:
                return {"output": output, "takesEffect": takes_effect}
            return None

        self.on_start = override_settings

    def _handle_request(self, request):
        call = UipCall(**request.json)
        self.calls.append(call)
        time.sleep(self.start_seconds)
        overrides = self.on_start(call) or {}
        return Response(200, self._build_settings() | overrides)

    def _build_settings(self):
        processes = {}
        for path, name, key in self.service.processes:
            processes.setdefault(path, []).append({"Key": key, "Name": name})
        folders = [
            {
                "Key": f"{FOLDER[:-4]}{int(FOLDER[-4:]) + index:04}",
                "Path": path,
                "Listed": path not in self.unlisted_folders,
            }
            for index, path in enumerate(processes)
        ]
        return {
            "takesEffect": True,
            "origin": self.service.server.origin,
            "token": TOKEN,
            "tenantId": TENANT_ID,
            "dialect": asdict(self.service.dialect),
            "login": self.login,
            "bypassesFetch": self.bypasses_fetch,
            "recasesKeys": self.recases_keys,
            "printedFields": {kind: sorted(fields) for kind, fields in self.printed_fields.items()},
            "folders": folders,
            "processes": processes,
            "maxPageSize": self.service.max_page_size,
        }
