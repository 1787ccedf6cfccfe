"""Lists the processes of an Orchestrator folder through `uip or`."""

import threading
from collections.abc import Iterator

from uip_evalsync.backends.uip.output import parse_output
from uip_evalsync.backends.uip.runner import UipRunner
from uip_evalsync.errors import NotFoundError, ServiceError, SignInError, TransientError
from uip_evalsync.model.objects import Process
from uip_evalsync.text.names import fold_name
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import JsonObject

_PAGE_SIZE = 100


class ProcessFinder:
    """Requests each page once, and caches it for all manifests."""

    def __init__(self, runner: UipRunner) -> None:
        self._runner = runner
        self._cache: dict[tuple[str, ...], JsonObject] = {}
        self._locks: dict[tuple[str, ...], threading.Lock] = {}

    def list_processes(self, folder: str) -> list[Process]:
        """Return the processes of the Orchestrator folder `folder`, with their keys."""
        path, folder_key = self._find_folder(folder)
        named_keys = self._iterate_named_keys(
            ["or", "processes", "list", f"--folder-path={path}"], "Name"
        )
        return [Process(name.strip(), folder, key, folder_key) for name, key in named_keys]

    def _find_folder(self, folder: str) -> tuple[str, str]:
        """Return the path of `folder`, in the tenant's letter case, and its key."""
        paths = []
        for path, key in self._iterate_named_keys(["or", "folders", "list"], "Path"):
            if fold_name(path) == fold_name(folder):
                return path, key
            paths.append(path)
        # An administrator can access folders that are not listed. A leading `-` would be a flag.
        if not folder.startswith("-"):
            try:
                envelope = self._run_cached_command("or", "folders", "get", folder)
                return folder, envelope["Data"]["Key"].lower()
            except TransientError, SignInError:
                raise
            except ServiceError, KeyError, TypeError, AttributeError:
                pass
        raise NotFoundError(
            f"this account has no folder {folder!r}; it has: {format_list(paths)}",
            suggest_closest(folder, paths, "check the folder, the tenant and your role there"),
        )

    def _iterate_named_keys(
        self, arguments: list[str], name_field: str
    ) -> Iterator[tuple[str, str]]:
        """Yield the `name_field` and the key of each row that `arguments` list, page by page."""
        seen_keys: set[str] = set()
        while True:
            paging_flags = f"--limit={_PAGE_SIZE}", f"--offset={len(seen_keys)}"
            envelope = self._run_cached_command(*arguments, *paging_flags)
            try:
                page = {row["Key"].lower(): str(row[name_field]) for row in envelope["Data"]}
                is_last = (envelope.get("Pagination") or {}).get("HasMore") is False
            except KeyError, TypeError, AttributeError:
                message = f"`uip {' '.join(arguments[:3])}` printed no Key and {name_field}"
                raise ServiceError(message, "give the process by key and folderKey") from None
            new_keys = [key for key in page if key not in seen_keys]
            yield from ((page[key], key) for key in new_keys)
            seen_keys.update(new_keys)
            if is_last or not new_keys:
                return

    def _run_cached_command(self, *arguments: str) -> JsonObject:
        with self._locks.setdefault(arguments, threading.Lock()):
            if arguments not in self._cache:
                self._cache[arguments] = parse_output(self._runner.run_command(list(arguments)))
            return self._cache[arguments]
