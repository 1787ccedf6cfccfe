"""Reads the address that `uip` is signed in to, and checks it against UIPATH_URL."""

from urllib.parse import urlsplit

from uip_evalsync.backends.address import Address, parse_address
from uip_evalsync.backends.uip.output import SIGN_IN_HINT, VERSION_HINT, parse_output
from uip_evalsync.backends.uip.runner import UipRunner
from uip_evalsync.errors import Refused, ServiceError, SignInError
from uip_evalsync.model.objects import Target

_UNSET = "N/A"


def read_login_address(runner: UipRunner, tenant: str) -> Address:
    """Return the address of the login of `uip`. A non-empty `tenant` overrides the login's."""
    login = parse_output(runner.run_command(["login", "status"]))["Data"]
    if not isinstance(login, dict) or "Status" not in login:
        raise ServiceError("`uip login status` printed no Status", VERSION_HINT)
    if str(status := login["Status"]).casefold() != "logged in":
        raise SignInError(f"`uip` is not signed in: its status is {status!r}", SIGN_IN_HINT)
    fields = {key: str(value) for key, value in login.items() if value and value != _UNSET}
    host, organization = fields.get("BaseUrl", ""), fields.get("Organization", "")
    tenant = tenant or fields.get("Tenant", "")
    if not tenant:
        raise SignInError("the login of `uip` has no tenant", f"pass --tenant, or {SIGN_IN_HINT}")
    origin = host and parse_address(host, source="the BaseUrl of `uip login status`").origin
    return Address(origin, organization, tenant)


def build_target(configured_address: Address, address: Address, request_url: str = "") -> Target:
    """Return the target at the login's `address`, on the host of `request_url` if there is one.

    Raise Refused if it differs from `configured_address` in a part that both specify.
    """
    if request_url:
        origin = "{0.scheme}://{0.netloc}".format(urlsplit(request_url))
        address = address._replace(origin=parse_address(origin, source="a request of `uip`").origin)
    components = zip(("host", "organization", "tenant"), configured_address, address, strict=True)
    for component, expected_value, actual_value in components:
        if expected_value and actual_value and expected_value.casefold() != actual_value.casefold():
            flag_hint = " or pass --tenant" if component == "tenant" else ""
            raise Refused(
                f"UIPATH_URL (or --url) names the {component} {expected_value!r}, "
                f"but `uip` uses {actual_value!r}",
                f"run `uip login` for that {component}{flag_hint}, or correct or unset UIPATH_URL",
            )
    return Target("uip", str(address).lstrip("/"), address.tenant)
