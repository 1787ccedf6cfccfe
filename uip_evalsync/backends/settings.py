"""Connection settings. They come from flags and the environment, never from a manifest."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import STATE_DIRECTORY, find_executables, path_exists
from uip_evalsync.sources.git import find_work_tree
from uip_evalsync.sources.sandbox import Sandbox
from uip_evalsync.text.redaction import register_credential

API_PROFILE_NAME = "api-profile.yaml"
BACKENDS = {
    "http": "set UIPATH_URL, and UIPATH_ACCESS_TOKEN or UIPATH_CLIENT_ID and UIPATH_CLIENT_SECRET",
    "uip": "install UiPath's `uip` command and run `uip login`",
    "local": "pass --backend local to try things on a file, with no tenant",
}


@dataclass(frozen=True)
class Settings:
    backend: str
    url: str
    tenant: str
    tenant_id: str
    api_profile: Path | None
    local_db: Path
    client_id: str
    client_scope: str
    client_secret: str = field(repr=False)
    access_token: str = field(repr=False)


def register_environment_credentials() -> None:
    """Register the credentials in the environment for redaction from all output."""
    for name in ("UIPATH_ACCESS_TOKEN", "UIPATH_CLIENT_SECRET", "UIPATH_CLI_AUTH_TOKEN"):
        register_credential(_get_variable(name))


def read_settings(
    backend: str | None = None,
    url: str | None = None,
    tenant: str | None = None,
    api_profile: Path | None = None,
    manifest_paths: Iterable[Path] = (),
) -> Settings:
    """Return the settings. Unset arguments default to the environment's variables.

    Without an `api_profile`, the one in the repository of `manifest_paths` is used.
    """
    register_environment_credentials()
    for flag, value in (("--url", url), ("--tenant", tenant)):
        # An unset shell variable must not fall back to the environment's tenant.
        if value is not None and not value.strip():
            raise EvalsyncError(f"{flag} is empty")
    profile = api_profile or _get_variable("EVALSYNC_API_PROFILE")
    return Settings(
        backend=_select_backend(backend or _get_variable("EVALSYNC_BACKEND")),
        url=(url or _get_variable("UIPATH_URL")).strip(),
        tenant=(tenant or "").strip(),
        tenant_id=read_tenant_id(),
        api_profile=Path(profile) if profile else find_api_profile(manifest_paths),
        local_db=Path(_get_variable("EVALSYNC_LOCAL_DB") or STATE_DIRECTORY / "local.db"),
        client_id=_get_variable("UIPATH_CLIENT_ID"),
        client_scope=_get_variable("UIPATH_CLIENT_SCOPE"),
        client_secret=_get_variable("UIPATH_CLIENT_SECRET"),
        access_token=_get_variable("UIPATH_ACCESS_TOKEN"),
    )


def find_api_profile(manifest_paths: Iterable[Path] = ()) -> Path | None:
    """Return the profile at the repository root of `manifest_paths` or of the current directory.

    Outside git, the current directory is the root. A pull request can edit the file, so a symlink
    is restricted as a manifest's includes are.
    """
    current_directory = Path.cwd()
    roots = [find_work_tree(path.resolve()) for path in manifest_paths]
    for root in filter(None, (*roots, find_work_tree(current_directory) or current_directory)):
        path = Path(API_PROFILE_NAME) if root == current_directory else root / API_PROFILE_NAME
        if path.is_symlink():
            Sandbox(root).authorize_file(path, f"the target of {path}")
        if path_exists(path):
            return path
    return None


def read_tenant_id() -> str:
    """Return the tenant's GUID from the variable that UiPath's SDK uses, or an empty string."""
    return _get_variable("UIPATH_TENANT_ID").lower()


def find_uip(platform: str = sys.platform) -> Path | None:
    """Return the path of the `uip` executable for `platform` on PATH, or None."""
    names = ("uip.exe", "uip.cmd") if platform == "win32" else ("uip",)
    return next(find_executables(*names), None)


def _get_variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _select_backend(backend_name: str) -> str:
    """Validate `backend_name` or, if it is empty, return the backend that is configured."""
    if backend_name in BACKENDS:
        return backend_name
    if not backend_name:
        # An empty variable counts: a missing CI secret must fail, not select another backend.
        if "UIPATH_ACCESS_TOKEN" in os.environ or "UIPATH_CLIENT_ID" in os.environ:
            return "http"
        if find_uip():
            return "uip"
    message = "no way to reach UiPath is set up"
    if backend_name:
        message = f"there is no backend {backend_name!r}"
    raise EvalsyncError(message, details=[f"{name}: {hint}" for name, hint in BACKENDS.items()])
