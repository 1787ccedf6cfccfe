"""Parses a UiPath URL into its origin, organization and tenant."""

import ipaddress
import re
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.text.redaction import register_credential

URL_FORM = "https://cloud.uipath.com/ORGANIZATION/TENANT"
_DEFAULT_PORTS = {"https": 443, "http": 80}
_HOST_PATTERN = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f.]*:[0-9a-f:.]+")


class Address(NamedTuple):
    origin: str
    organization: str = ""
    tenant: str = ""

    def __str__(self) -> str:
        segments = (quote(name, safe="") for name in (self.organization, self.tenant) if name)
        return "/".join([self.origin, *segments])


def parse_address(url: str, tenant: str = "", source: str = "UIPATH_URL (or --url)") -> Address:
    """Parse `url`, which errors call `source`. A non-empty `tenant` overrides the URL's."""
    malformed_error = EvalsyncError(f"{source} is not a UiPath URL", f"write {URL_FORM}")
    try:
        url_parts = urlsplit(url if "://" in url else f"https://{url}")
        host, port = url_parts.hostname or "", url_parts.port
    except ValueError:
        raise malformed_error from None
    if url_parts.username is not None:
        register_credential(url_parts.password or url_parts.username)
        raise EvalsyncError(f"{source} must not hold a user name or password", f"write {URL_FORM}")
    # A service's path starts at a segment such as `orchestrator_`.
    segments = [unquote(segment) for segment in url_parts.path.split("/") if segment]
    names = list(takewhile(lambda segment: not segment.endswith("_"), segments))
    if (
        url_parts.scheme not in _DEFAULT_PORTS
        or not _HOST_PATTERN.fullmatch(host)
        or len(names) > 2
    ):
        raise malformed_error
    if not all(name.strip(".") and name.isprintable() for name in (*names, tenant) if name):
        raise malformed_error
    if url_parts.scheme == "http" and not _is_loopback(host):
        raise EvalsyncError(
            f"refusing to send credentials to {host} over plain http",
            f"use https in {source}; plain http is for loopback only",
        )
    origin = f"{url_parts.scheme}://[{host}]" if ":" in host else f"{url_parts.scheme}://{host}"
    if port not in (None, _DEFAULT_PORTS[url_parts.scheme]):
        origin += f":{port}"
    address = Address(origin, *names)
    return address._replace(tenant=tenant or address.tenant)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
