"""Orchestrator's list of processes, which it calls releases."""

import base64
from urllib.parse import quote, urlencode

from uip_evalsync.backends.address import URL_FORM
from uip_evalsync.backends.base import select_process
from uip_evalsync.backends.http.auth import Authenticator
from uip_evalsync.backends.http_errors import ForbiddenError, RejectedError
from uip_evalsync.errors import NotFoundError, ServiceError
from uip_evalsync.model.objects import Process

_TENANT_HINT = f"check the organization and the tenant in UIPATH_URL ({URL_FORM}) and --tenant"


class ReleasesApi:
    def __init__(self, authenticator: Authenticator, path: str) -> None:
        self._authenticator = authenticator
        self._path = path

    def find_process(self, name: str, folder: str) -> Process:
        """Return the process `name` in `folder`, or raise NotFoundError."""
        escaped_name = name.replace("'", "''")
        query = urlencode({"$filter": f"Name eq '{escaped_name}'"}, safe="$", quote_via=quote)
        # With no match, list the whole folder so that the error can name its processes.
        candidates = self._fetch_page(folder, f"?{query}")[0] or self.list_processes(folder)
        return select_process(name, folder, candidates)

    def list_processes(self, folder: str) -> list[Process]:
        """Return the processes in `folder`, from every page."""
        processes, total = self._fetch_page(folder, "")
        while len(processes) < total:
            page, _ = self._fetch_page(folder, f"?$skip={len(processes)}")
            if not page or page[0] in processes:
                message = f"Orchestrator listed {len(processes)} of {total} processes of {folder!r}"
                raise ServiceError(message, "name each process with --process")
            processes += page
        return processes

    def check_tenant(self) -> None:
        """Raise NotFoundError on a 404, which on this documented route means a wrong tenant."""
        try:
            self._authenticator.send_request("GET", f"{self._path}?$top=1", {})
        except NotFoundError as error:
            raise NotFoundError(f"there is no such tenant: {error.message}", _TENANT_HINT) from None
        except ForbiddenError, RejectedError:
            pass  # without a folder header, Orchestrator may refuse an authenticated caller

    def _fetch_page(self, folder: str, query: str) -> tuple[list[Process], int]:
        """Return the processes of `folder` that one request with `query` lists, and the total."""
        headers = _build_folder_header(folder)
        try:
            response = self._authenticator.send_request("GET", self._path + query, headers)
        except (NotFoundError, RejectedError) as error:
            error.hint = f"{_TENANT_HINT}, and the folder {folder!r}"
            raise
        try:
            body = response.parse_json()
            processes = [
                Process(row["Name"].strip(), folder, row["Key"].lower(), row["FolderKey"].lower())
                for row in body["value"]
            ]
            return processes, int(body.get("@odata.count") or 0)
        except KeyError, TypeError, AttributeError, ValueError:
            raise ServiceError(
                f"{response.request_line} did not return each process's Name, Key and FolderKey",
                "give the process by key and folderKey",
            ) from None


def _build_folder_header(folder: str) -> dict[str, str]:
    if folder.isascii() and folder.isprintable():
        return {"X-UIPATH-FolderPath": folder}
    encoded_path = base64.b64encode(folder.encode("utf-16-le", errors="replace"))
    return {"X-UIPATH-FolderPath-Encoded": encoded_path.decode()}
