"""HTTP connections: the URL, credentials, proxies, certificates and error statuses."""

import hashlib
import ssl
import threading

import pytest
import trustme
import truststore
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from fakes.proxy import TunnelProxy
from fakes.server import Response
from fakes.service import TOKEN, FakeService
from suites import build_suite
from uip_evalsync.backends.address import parse_address
from uip_evalsync.errors import EvalsyncError


@pytest.fixture(autouse=True)
def manifest(project):
    project.write_manifest(build_suite(8))


@pytest.fixture
def client_credentials(project):
    project.sign_in_as_app()


def list_token_requests(service):
    return service.list_requests("POST", "/connect/token")


@pytest.mark.parametrize(
    ("url", "tenant"),
    [
        ("https://cloud.example/acme/Dev", ""),
        ("https://CLOUD.example:443/acme/Dev/", ""),
        ("cloud.example/acme/Dev", ""),
        ("https://cloud.example/acme/Dev/orchestrator_", ""),
        ("https://cloud.example/acme/Dev/orchestrator_/processes?tid=1&fid=2#top", ""),
        ("https://cloud.example/acme/portal_/home", "Dev"),
        ("https://cloud.example/acme/Other", "Dev"),
    ],
)
def test_equivalent_urls_parse_to_one_address(url, tenant):
    assert str(parse_address(url, tenant)) == "https://cloud.example/acme/Dev"


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("", "UIPATH_URL is empty"),
        ("http://{host}", "names no organization"),
        ("http://{host}/acme", "names no tenant"),
        ("http://{host}/acme/../Dev", "not a UiPath URL"),
        ('"http://{host}/acme/Dev"', "not a UiPath URL"),
        ("http://me:hunter2hunter2@{host}/acme/Dev", "must not hold a user name"),
    ],
)
def test_invalid_url_error_shows_the_format(project, service, url, expected_message):
    project.env["UIPATH_URL"] = url.format(host=service.server.origin.removeprefix("http://"))
    message = project.run_failing_cli("plan")
    assert (
        expected_message in message
        and "ORGANIZATION/TENANT" in message
        and "hunter2" not in message
    )


@pytest.mark.parametrize(
    ("origin", "expected_message"),
    [
        ("http://cloud.example", "over plain http"),
        ("https://cloud.example:port", "not a UiPath URL"),
        ("https://cloud .example", "not a UiPath URL"),
        ("https://cloud..example", "not a UiPath URL"),
    ],
)
def test_invalid_host_is_rejected(origin, expected_message):
    with pytest.raises(EvalsyncError, match=expected_message):
        parse_address(f"{origin}/acme/Dev")


def test_flags_override_the_environment(project, service):
    project.env["UIPATH_URL"] = f"{service.server.origin}/other/Other"
    project.run_cli("plan", "--url", service.url, "--tenant", "Production")
    assert {request.path[:17] for request in service.requests} == {"/acme/Production/"}


@pytest.mark.parametrize(
    "variables", [{"UIPATH_ACCESS_TOKEN": ""}, {"UIPATH_CLIENT_ID": "app"}], ids=str
)
def test_missing_secret_does_not_fall_back_to_uip(project, service, uip, variables):
    project.env |= {"UIPATH_URL": service.url, **variables}
    assert "is empty or not set" in project.run_failing_cli("plan")
    assert uip.calls == []


def test_expired_token_is_renewed_once_for_all_workers(project, service, client_credentials):
    project.env["UIPATH_CLIENT_SCOPE"] = "OR.Default"
    barrier = threading.Barrier(8, action=service.tokens.clear, timeout=20)

    def expire_tokens(request, proceed):
        is_case_create = request.method == "POST" and "evaluations" in request.path
        if is_case_create and len(list_token_requests(service)) == 1:
            barrier.wait()
        return proceed()

    service.interceptors.append(expire_tokens)
    project.run_cli("apply", "--yes")

    token_requests = list_token_requests(service)
    assert ["scope=OR.Default" in request.text for request in token_requests] == [True, True]
    assert len(service.list_rows("evaluations")) == 8


def test_persistent_401_renews_the_token_only_once(project, service, client_credentials):
    service.inject_fault("POST", "evaluations", 401, times=99)
    assert (
        "may refuse client credentials" in project.run_cli("apply", "--yes", expected_code=1).stderr
    )
    assert len(list_token_requests(service)) == 2


def test_wrong_secret_is_sent_once_and_redacted(project, service, client_credentials):
    project.env["UIPATH_CLIENT_SECRET"] = "the-wrong-secret"
    service.inject_fault(
        "POST", "token", Response(400, {"error": "invalid_client the-wrong-secret"})
    )
    message = project.run_failing_cli("plan")
    assert "invalid_client [redacted]" in message and "UIPATH_CLIENT_SECRET" in message
    assert len(list_token_requests(service)) == 1


def test_transient_sign_in_failure_is_retried(project, service, client_credentials):
    service.inject_fault("POST", "token", 503)
    assert len(project.list_changes()) == 10


@pytest.mark.parametrize(
    ("response", "expected_hint"),
    [
        (401, "put a fresh one in UIPATH_ACCESS_TOKEN"),
        (403, "scope OR.Default"),
        (407, "the proxy requires valid credentials"),
        (424, "no access to the folder"),
        (404, "--api-profile"),
        (Response(403, b"<!DOCTYPE html><p>Blocked"), "firewall"),
        (Response(403, b"error code: 1010", {"Content-Type": "text/html"}), "firewall"),
        (Response(302, None, {"Location": "/sign-in"}), "redirects are not followed"),
    ],
)
def test_permanent_error_has_a_hint_and_is_not_retried(project, service, response, expected_hint):
    service.inject_fault("GET", "evaluators", response)
    assert expected_hint in project.run_failing_cli("plan")


@pytest.fixture(scope="module")
def authority():
    """A CA that, like many corporate ones, fails VERIFY_X509_STRICT: no extension is critical."""
    strict_authority = trustme.CA()
    template = x509.load_pem_x509_certificate(strict_authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(strict_authority.private_key_pem.bytes(), None)
    builder = (
        x509.CertificateBuilder(template.issuer, template.subject, template.public_key(), 1)
        .not_valid_before(template.not_valid_before_utc)
        .not_valid_after(template.not_valid_after_utc)
    )
    for extension in template.extensions:
        builder = builder.add_extension(extension.value, critical=False)
    non_strict_pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return trustme.CA.from_pem(non_strict_pem, strict_authority.private_key_pem.bytes())


def build_server_context(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.fixture
def tls_service(project, authority, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FakeService(tls=build_server_context(authority)) as service:
        project.env |= {"UIPATH_URL": service.url, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
        yield service


def test_private_authority_needs_ssl_cert_file(project, tls_service):
    assert len(project.list_changes()) == 10
    tls_service.requests.clear()
    project.env["SSL_CERT_FILE"] = "missing.pem"
    assert "SSL_CERT_FILE" in project.run_failing_cli("plan")
    del project.env["SSL_CERT_FILE"]
    assert "name it in SSL_CERT_FILE" in project.run_failing_cli("plan")
    assert tls_service.requests == []


def test_wrong_authority_hint_names_the_custom_store(project, tls_service):
    trustme.CA().cert_pem.write_to_path(project.env["SSL_CERT_FILE"])
    assert "add the authority there" in project.run_failing_cli("plan")


def test_system_store_is_trusted(project, tls_service, authority, monkeypatch):
    class TrustingContext(truststore.SSLContext):
        def __init__(self, protocol):
            super().__init__(protocol)
            authority.configure_trust(self)

    monkeypatch.setattr(truststore, "SSLContext", TrustingContext)
    del project.env["SSL_CERT_FILE"]
    project.run_cli("plan")


def test_proxy_is_used_unless_no_proxy_matches(project, tls_service, client_credentials):
    with TunnelProxy(tls_service.server.server_address) as proxy:
        proxy_address = proxy.url.removeprefix("http://")
        project.env |= {"HTTPS_PROXY": proxy_address, "NO_PROXY": "other.example, 127.0.0.1"}
        project.run_cli("plan")
        assert proxy.connect_requests == []

        del project.env["NO_PROXY"]
        direct_count = tls_service.server.connection_count
        project.run_cli("plan")
    assert len(proxy.connect_requests) == tls_service.server.connection_count - direct_count > 0


def test_plain_http_bypasses_the_proxy(project, service):
    with TunnelProxy(service.server.server_address) as proxy:
        project.env |= {"HTTP_PROXY": proxy.url, "ALL_PROXY": proxy.url}
        project.run_cli("plan")
    assert proxy.connect_requests == []
    assert TOKEN in service.requests[0].headers["Authorization"]


@pytest.mark.parametrize("trusted_variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_ssl_cert_file_and_dir_are_both_trusted(project, tls_service, tmp_path, trusted_variable):
    trusted_authority, other_authority = trustme.CA(), trustme.CA()
    file_authority, directory_authority = (
        (trusted_authority, other_authority)
        if trusted_variable == "SSL_CERT_FILE"
        else (other_authority, trusted_authority)
    )
    file_authority.cert_pem.write_to_path(project.env["SSL_CERT_FILE"])
    directory_authority.cert_pem.write_to_path(tmp_path / f"{hash_subject(directory_authority)}.0")
    project.env["SSL_CERT_DIR"] = str(tmp_path)
    with FakeService(tls=build_server_context(trusted_authority)) as service:
        project.env["UIPATH_URL"] = service.url
        project.run_cli("plan")


def hash_subject(authority):
    """Return the name under which OpenSSL looks `authority` up in a directory."""
    subject = x509.load_pem_x509_certificate(authority.cert_pem.bytes()).subject
    canonical_form = subject.public_bytes()[2:]  # without the short SEQUENCE header
    for attribute in subject:
        value = attribute.value.encode()
        canonical_form = canonical_form.replace(value, value.lower())
    return hashlib.sha1(canonical_form).digest()[3::-1].hex()


@pytest.mark.parametrize("is_trusted", [True, False])
def test_https_proxy_is_verified_with_the_same_store(project, tls_service, authority, is_trusted):
    context = build_server_context(authority if is_trusted else trustme.CA())
    with TunnelProxy(tls_service.server.server_address, tls=context) as proxy:
        project.env |= {"HTTPS_PROXY": proxy.url, "NO_PROXY": ""}
        error = project.run_cli("plan", expected_code=0 if is_trusted else 1).stderr
    assert bool(proxy.connect_requests) is is_trusted
    assert ("or of its proxy is not trusted" in error) is not is_trusted


@pytest.mark.parametrize(
    ("status", "expected_counts"), [(407, {1}), (403, {1, 2}), (502, set(range(6, 13)))]
)
def test_proxy_refusal_is_retried_only_if_transient(project, tls_service, status, expected_counts):
    with TunnelProxy(tls_service.server.server_address, refusal_status=status) as proxy:
        proxy_url = proxy.url.replace("://", "://me:hunter2@")
        project.env |= {"HTTPS_PROXY": proxy_url, "NO_PROXY": ""}
        error = project.run_failing_cli("plan")
    assert len(proxy.connect_requests) in expected_counts
    assert f"through the proxy: {status}" in error and "hunter2" not in error
