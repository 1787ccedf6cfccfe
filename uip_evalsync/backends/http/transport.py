"""One HTTP exchange: connection reuse, proxies, TLS, time and size limits, and network errors."""

import logging
import os
import ssl
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import lru_cache
from urllib.request import getproxies, proxy_bypass

import httpx
lazy import truststore

from uip_evalsync import __version__
from uip_evalsync.backends.http_errors import PROXY_AUTH_HINT, HttpResponse
from uip_evalsync.errors import EvalsyncError, ServiceError, SignInError, TransientError

log = logging.getLogger(__name__)

_TIMEOUTS = {"timeout": httpx.Timeout(30.0, connect=10.0).as_dict()}
_MAX_RESPONSE_SECONDS = 120
_MAX_RESPONSE_BYTES = 200_000_000
# UiPath's firewall rejects the default user agents of HTTP libraries.
_HEADERS = {
    "User-Agent": f"evalsync/{__version__}",
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
}
_CONNECT_ERRORS = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)
_NETWORK_HINT = "check UIPATH_URL, the network, HTTPS_PROXY and NO_PROXY"
_SYSTEM_STORE_HINT = (
    "if your network has its own certificate authority, add it to the system's store or name it "
    "in SSL_CERT_FILE"
)
_CUSTOM_STORE_HINT = (
    "SSL_CERT_FILE and SSL_CERT_DIR replace the system's store: add the authority there, or "
    "unset them"
)
_parse_url = lru_cache(httpx.URL)


class Transport:
    """Gives each request in flight its own connection, since a shared pool's lock is contended.

    httpx's Client is not used: its cookies and redirects are unneeded, and a third of the CPU time.
    """

    def __init__(self, origin: str) -> None:
        is_https = origin.startswith("https:")
        self._origin = origin
        # Over plain http a proxy would see the credentials, and no certificate is needed.
        self._proxy = _find_proxy(origin) if is_https else None
        self._custom_tls_context = (
            _load_custom_store() if is_https else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        self._idle_connections: deque[httpx.HTTPTransport] = deque()
        self._is_closed = False
        self._has_untested_password = bool(self._proxy and self._proxy.auth)
        self._password_lock = threading.Lock()
        self._proxy_auth_error: SignInError | None = None

    def send_request(
        self, method: str, path: str, headers: dict[str, str], content: bytes = b""
    ) -> HttpResponse:
        """Send one request, and return its response of any status. Raise on a network error."""
        # A proxy's password is tried by one request alone, since failures can lock the account.
        with self._password_lock:
            if self._has_untested_password:
                self._has_untested_password = False
                return self._perform_request(method, path, headers, content)
        if self._proxy_auth_error:
            raise self._proxy_auth_error
        return self._perform_request(method, path, headers, content)

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._idle_connections.pop().close()

    def _perform_request(
        self, method: str, path: str, headers: dict[str, str], content: bytes
    ) -> HttpResponse:
        """Send `method` to `path` on a connection of its own, and read the whole response."""
        request_line = f"{method} {path}"
        started_at = time.monotonic()
        connection = self._acquire_connection()
        try:
            url = _parse_url(self._origin + path)
            request = httpx.Request(
                method, url, headers=_HEADERS | headers, content=content, extensions=_TIMEOUTS
            )
            with closing(connection.handle_request(request)) as response:
                body = _read_body(response, request_line, started_at + _MAX_RESPONSE_SECONDS)
        except httpx.InvalidURL as error:
            raise ServiceError(f"{request_line}: {error}", "check UIPATH_URL") from None
        except httpx.HTTPError as error:
            log.debug("%s -> %s", request_line, type(error).__name__)
            raise self._convert_error(request_line, error) from None
        finally:
            self._idle_connections.append(connection)
            if self._is_closed:  # a failed operation does not wait for its requests
                self.close()
        status, elapsed_seconds = response.status_code, time.monotonic() - started_at
        log.debug("%s -> %d in %.0f ms", request_line, status, elapsed_seconds * 1000)
        retry_after = response.headers.get("Retry-After", "")
        content_type = response.headers.get("Content-Type", "")
        return HttpResponse(request_line, status, body, retry_after, content_type)

    def _acquire_connection(self) -> httpx.HTTPTransport:
        """Return an idle connection, or else a new one."""
        with suppress(IndexError):
            return self._idle_connections.pop()
        # A truststore context makes one handshake at a time, so each connection has its own.
        tls_context = self._custom_tls_context or truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        proxy = self._proxy
        if proxy and proxy.url.scheme == "https":
            proxy = httpx.Proxy(proxy.url, auth=proxy.auth, ssl_context=tls_context)
        try:
            return httpx.HTTPTransport(verify=tls_context, proxy=proxy)
        except ImportError:  # a SOCKS proxy needs an optional package
            raise _build_proxy_url_error() from None

    def _convert_error(self, request_line: str, error: httpx.HTTPError) -> ServiceError:
        """Return the ServiceError for the network `error` of `request_line`, with a hint."""
        reason = str(error) or type(error).__name__
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in _walk_causes(error)):
            peer_name = f"{self._origin} or of its proxy" if self._proxy else self._origin
            hint = _CUSTOM_STORE_HINT if self._custom_tls_context else _SYSTEM_STORE_HINT
            return ServiceError(f"the certificate of {peer_name} is not trusted: {reason}", hint)
        is_timeout = isinstance(error, httpx.TimeoutException)
        if not isinstance(error, _CONNECT_ERRORS):
            message = f"{request_line} got no response: {reason}"
            return TransientError(message, is_overloaded=is_timeout)
        proxy_text = " through the proxy" if self._proxy else ""
        message = f"cannot reach {self._origin}{proxy_text}: {reason}"
        # The text of a ProxyError starts with the status of the CONNECT request.
        status = reason[:3] if isinstance(error, httpx.ProxyError) else ""
        if status in ("401", "407"):
            self._proxy_auth_error = SignInError(message, PROXY_AUTH_HINT)
            return self._proxy_auth_error
        if status.startswith(("3", "4")) and status not in ("408", "429"):
            return ServiceError(message, _NETWORK_HINT)
        return TransientError(message, _NETWORK_HINT, is_uncertain=False, is_overloaded=is_timeout)


def _load_custom_store() -> ssl.SSLContext | None:
    """Return a context that trusts SSL_CERT_FILE and SSL_CERT_DIR, or None if neither is set."""
    ca_file, ca_directory = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if not (ca_file or ca_directory):
        return None
    try:
        context = ssl.create_default_context(cafile=ca_file or None, capath=ca_directory or None)
    except OSError as error:
        raise EvalsyncError(
            f"cannot load the certificates in SSL_CERT_FILE: {error.strerror}",
            "point it at a PEM file that holds your certificate authority",
        ) from None
    # This flag rejects many corporate authorities that operating systems accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _walk_causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _find_proxy(origin: str) -> httpx.Proxy | None:
    """Return the proxy that the environment sets for `origin`, or None."""
    proxies = getproxies()
    url = proxies.get("https") or proxies.get("all")
    if not url or proxy_bypass(origin.removeprefix("https://")):
        return None
    try:
        return httpx.Proxy(url if "://" in url else f"http://{url}")
    except ValueError, httpx.InvalidURL:
        raise _build_proxy_url_error() from None


def _build_proxy_url_error() -> ServiceError:
    """Return an error without httpx's own text, which may quote the proxy's password."""
    message = "HTTPS_PROXY or ALL_PROXY is not a supported proxy URL"
    return ServiceError(message, "write http://HOST:PORT")


def _read_body(response: httpx.Response, request_line: str, deadline: float) -> bytes:
    """Return the body of `response`. Raise if it is too large or arrives after `deadline`."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > _MAX_RESPONSE_BYTES:
            raise ServiceError(
                f"{request_line} returned more than {_MAX_RESPONSE_BYTES // 10**6} MB",
                "lower paging.pageSize in an API profile",
            )
        # httpx's timeout applies to each read, so a slow stream would never exceed it.
        if time.monotonic() > deadline:
            message = f"the response to {request_line} took over {_MAX_RESPONSE_SECONDS} s"
            raise TransientError(message)
    return bytes(body)
