"""Resource errors are reported as messages, and other unexpected exceptions propagate."""

import errno
import os
import sys

import pytest

from suites import SMALL_SUITE, build_case
from uip_evalsync.backends.http.backend import HttpBackend


def inject_listing_error(monkeypatch, error):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(HttpBackend, "fetch_page", raise_error)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.EMFILE, "Too many open files"), "Too many open files"),
        (MemoryError(), "error: out of memory"),
        (RecursionError(), "nested too deeply"),
    ],
)
def test_exhausted_resource_is_reported(project, monkeypatch, error, message):
    project.write_manifest(SMALL_SUITE)
    inject_listing_error(monkeypatch, error)
    assert message in project.run_failing_cli("apply", "--yes")


def test_unexpected_exception_propagates(project, monkeypatch):
    project.write_manifest(SMALL_SUITE)
    inject_listing_error(monkeypatch, ZeroDivisionError())
    with pytest.raises(ZeroDivisionError):
        project.run_cli("plan")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX descriptors")
def test_unwritable_standard_output_fails_the_command(project):
    project.write_manifest(SMALL_SUITE)
    with project.write_file("read-only.txt", "").open("rb") as output:
        child = project.start_cli("plan", stdout=output)
        _, error = child.communicate()

    assert child.returncode == 1
    assert f"cannot write to standard output: {os.strerror(errno.EBADF)}" in error


def test_problems_over_the_limit_are_counted(project):
    cases = [build_case(f"case {index}", **{f"key{index}": 1}) for index in range(203)]
    project.write_manifest({"evalSets": [{"name": "Orders", "evaluations": cases}]})
    assert "and 3 more\nFound 203 errors." in project.run_failing_cli("validate")
