import os
import socket

import pytest

from fakes.clock import FakeClock
from fakes.service import FakeService
from fakes.uip import FakeUip
from suites import SMALL_SUITE
from uip_evalsync.text import redaction
from workspace import Project


@pytest.fixture
def service():
    with FakeService() as fake:
        yield fake
    assert fake.broken_references == []


@pytest.fixture
def project(tmp_path, service):
    directory = tmp_path / "project"
    directory.mkdir()
    return Project(directory, service)


@pytest.fixture
def overwrite_edits(project):
    """Passes --overwrite-edits to every apply, for tests that create live objects directly."""
    project.overwrites_edits = True


@pytest.fixture
def synced_project(project, service):
    """A project with the manifest SMALL_SUITE applied, and the service's request log cleared."""
    project.write_manifest(SMALL_SUITE)
    project.run_cli("apply", "--yes")
    service.requests.clear()
    return project


@pytest.fixture
def uip(project, service, tmp_path):
    """Switches the project to the uip backend. `uip.http_env` is its previous environment."""
    if os.name == "nt":
        pytest.skip("the fake uip is a script with a #! line")
    with FakeUip(service, tmp_path / "bin") as fake:
        fake.http_env = project.env
        project.env = fake.build_environment(project.env)
        yield fake


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The clock of every session in this process. It advances only when evalsync sleeps."""
    fake = FakeClock()
    monkeypatch.setattr("uip_evalsync.client.session.Clock", lambda: fake)
    return fake


@pytest.fixture(autouse=True)
def empty_secret_registry(monkeypatch):
    monkeypatch.setattr(redaction, "_credentials", set())
    monkeypatch.setattr(redaction, "_data_secrets", set())


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    real_getaddrinfo = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
        return real_getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
