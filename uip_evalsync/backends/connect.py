"""Opens the backend that the settings select. Only that one is imported."""

from uip_evalsync.backends.base import Backend
from uip_evalsync.backends.settings import Settings
lazy from uip_evalsync.backends.http.backend import HttpBackend
lazy from uip_evalsync.backends.local import LocalBackend
lazy from uip_evalsync.backends.uip.backend import UipBackend


def open_backend(settings: Settings) -> Backend:
    """Return a new backend of the type that `settings.backend` names."""
    if settings.backend == "local":
        return LocalBackend(settings.local_db)
    backend = UipBackend(settings) if settings.backend == "uip" else HttpBackend(settings)
    backend.api_profile = settings.api_profile
    return backend
