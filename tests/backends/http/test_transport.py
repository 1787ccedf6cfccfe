"""Oversized, slow and malformed responses, and unsupported proxy URLs."""

import gzip
import threading
from datetime import UTC, datetime, timedelta

import pytest

from fakes.server import Response
from suites import SMALL_SUITE
from uip_evalsync.backends.http import transport
from uip_evalsync.backends.http_errors import BackendHints, HttpResponse, build_http_error


@pytest.fixture(autouse=True)
def manifest(project):
    project.write_manifest(SMALL_SUITE)


def test_response_size_limit_applies_after_decompression(project, service, monkeypatch):
    monkeypatch.setattr(transport, "_MAX_RESPONSE_BYTES", 1_000_000)
    compressed_body = gzip.compress(b"[" + b" " * 1_000_000 + b"]")
    service.inject_fault(
        "GET", "evalSets", Response(200, compressed_body, {"Content-Encoding": "gzip"})
    )

    assert "returned more than 1 MB" in project.run_failing_cli("plan")


def test_whole_response_has_a_timeout(project, monkeypatch):
    monkeypatch.setattr(transport, "_MAX_RESPONSE_SECONDS", -1)

    assert "took over" in project.run_failing_cli("plan")


@pytest.mark.parametrize(
    "response",
    [
        Response(200, b"not compressed", {"Content-Encoding": "gzip"}),
        Response(200, b'[{"id": "a", "name": "Orders", "batchSize": NaN}]'),
        Response(200, b""),
    ],
    ids=["undecodable", "NaN", "empty"],
)
def test_malformed_list_is_not_read_as_empty(project, service, response):
    service.inject_fault("GET", "evalSets", response, times=99)

    assert "evalSets" in project.run_failing_cli("apply", "--yes")


def test_unsupported_proxy_url_error_omits_the_password(project, service):
    project.env["UIPATH_URL"] = service.url.replace("http:", "https:")
    project.env["HTTPS_PROXY"] = service.server.origin.replace("http://", "ftp://me:hunter2@")

    error = project.run_failing_cli("plan")
    assert "HTTPS_PROXY" in error and "hunter2" not in error


def test_unresponsive_service_times_out(project, service, monkeypatch):
    monkeypatch.setitem(transport._TIMEOUTS["timeout"], "read", 0.01)
    release_event = threading.Event()
    service.interceptors.append(lambda request, proceed: release_event.wait(30) and proceed())

    error = project.run_failing_cli("plan")
    release_event.set()
    assert "got no response: timed out" in error


@pytest.mark.parametrize(
    ("date_format", "expected_seconds"),
    [
        ("%a, %d %b %Y %H:%M:%S GMT", 60),
        ("%a, %d %b %Y %H:%M:%S -0000", 60),
        ("%A, %d-%b-%y %H:%M:%S GMT", 60),
        ("%a %b %d %H:%M:%S %Y", 60),
        ("Sun Nov  6 08:49:37 1994", 0),
        ("soon", 0),
    ],
)
def test_retry_after_accepts_every_http_date_format(date_format, expected_seconds):
    header = (datetime.now(UTC) + timedelta(seconds=60)).strftime(date_format)
    error = build_http_error(HttpResponse("GET /", 429, b"", header), BackendHints("", "", ""))
    assert error.retry_after == pytest.approx(expected_seconds, rel=0.2)
