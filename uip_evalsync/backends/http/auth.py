"""Authentication with a bearer token, or with client credentials that are exchanged for one."""

import re
import threading
from http import HTTPStatus
from urllib.parse import urlencode

from uip_evalsync.backends.http.transport import Transport
from uip_evalsync.backends.http_errors import (
    BackendHints,
    HttpResponse,
    build_http_error,
    describe_response,
)
from uip_evalsync.backends.settings import BACKENDS, Settings
from uip_evalsync.errors import DoctorHint, SignInError, TransientError
from uip_evalsync.text.redaction import register_credential

ROUTES_HINT: str = DoctorHint(
    "run `evalsync doctor --learn api-profile.yaml` at the repository's root, which learns the "
    "routes from `uip`, or name your team's API profile in --api-profile. `evalsync doctor` "
    "checks the tenant and the process; --backend uip needs no routes"
)
_HINTS = BackendHints(
    sign_in="the token has expired (tokens last an hour) or is for another organization: "
    "put a fresh one in UIPATH_ACCESS_TOKEN",
    renewal="get a fresh token",
    routes=ROUTES_HINT,
)
_TOKEN_PATH = "/identity_/connect/token"
_TOKEN_PATTERN = re.compile(r"[!-~]+")
_APP_SCOPE_HINT = (
    "check the app's scopes (UIPATH_CLIENT_SCOPE, such as OR.Default). These routes may refuse "
    "client credentials altogether: then use a user's UIPATH_ACCESS_TOKEN, or --backend uip"
)


class Authenticator:
    """Sends requests with a token. An expired token is renewed once, for all workers."""

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._settings = settings
        self._transport = transport
        self._lock = threading.Lock()
        self._sign_in_error: SignInError | None = None
        self._unverified_tokens: set[str] = set()
        """Renewed tokens that the service has not yet accepted. These are not renewed again."""
        self._token = re.sub(r"(?i)^bearer +", "", settings.access_token)
        self._is_renewable = bool(settings.client_id and settings.client_secret) and not self._token
        register_credential(self._token)
        if self._token and not _TOKEN_PATTERN.fullmatch(self._token):
            raise SignInError(
                "UIPATH_ACCESS_TOKEN holds a space, a line break or a character that no token has",
                "copy the token again",
            )
        if not self._token and not self._is_renewable:
            variable = _get_missing_variable(settings)
            raise SignInError(f"{variable} is empty or not set", BACKENDS["http"])

    def __str__(self) -> str:
        return "the client credentials" if self._is_renewable else "UIPATH_ACCESS_TOKEN"

    def send_request(
        self, method: str, path: str, headers: dict[str, str], content: bytes = b""
    ) -> HttpResponse:
        """Send `method` to `path` with the token. Raise ServiceError unless the status is 2xx."""

        def send_with_token(token: str) -> HttpResponse:
            signed_headers = {**headers, "Authorization": f"Bearer {token}"}
            response = self._transport.send_request(method, path, signed_headers, content)
            if response.status != HTTPStatus.UNAUTHORIZED:
                self._unverified_tokens.discard(token)
            return response

        token = self.get_token()
        response = send_with_token(token)
        if response.status == HTTPStatus.UNAUTHORIZED and self._is_renewable:
            if token not in self._unverified_tokens:
                response = send_with_token(self.get_token(expired_token=token))
            if response.status == HTTPStatus.UNAUTHORIZED:
                message = f"{describe_response(response)}, even with a new token"
                raise SignInError(message, _APP_SCOPE_HINT)
        if not 200 <= response.status < 300:
            raise build_http_error(response, _HINTS)
        return response

    def get_token(self, expired_token: str = "") -> str:
        """Return the token, first requesting one if there is none or it is `expired_token`."""
        with self._lock:
            if self._sign_in_error:
                raise self._sign_in_error
            if self._token == expired_token:
                try:
                    self._token = self._request_token()
                except SignInError as error:
                    self._sign_in_error = error
                    raise
                except TransientError as error:
                    error.is_uncertain = False  # the request that needed the token was not sent
                    raise
                if expired_token:
                    self._unverified_tokens.add(self._token)
            return self._token

    def _request_token(self) -> str:
        """Exchange the client credentials for a token. Raise SignInError if they are rejected."""
        form = {
            "grant_type": "client_credentials",
            "client_id": self._settings.client_id,
            "client_secret": self._settings.client_secret,
        }
        if self._settings.client_scope:
            form["scope"] = self._settings.client_scope
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        content = urlencode(form, errors="replace").encode()
        response = self._transport.send_request("POST", _TOKEN_PATH, headers, content)
        body = response.parse_json()
        token = body.get("access_token") if isinstance(body, dict) else None
        if isinstance(token, str):
            register_credential(token)
            if response.status == HTTPStatus.OK and _TOKEN_PATTERN.fullmatch(token):
                return token
        if isinstance(error := build_http_error(response, _HINTS), TransientError):
            raise error
        # A success without a usable token is not quoted: it may hold one under another name.
        is_success = response.status < 300
        reason = "the response holds no token" if is_success else describe_response(response)
        raise SignInError(
            f"sign-in with client credentials failed: {reason}",
            "check UIPATH_CLIENT_ID, UIPATH_CLIENT_SECRET, UIPATH_CLIENT_SCOPE and the host",
        )


def _get_missing_variable(settings: Settings) -> str:
    if settings.client_id:
        return "UIPATH_CLIENT_SECRET"
    if settings.client_secret:
        return "UIPATH_CLIENT_ID"
    return "UIPATH_ACCESS_TOKEN (or UIPATH_CLIENT_ID)"
