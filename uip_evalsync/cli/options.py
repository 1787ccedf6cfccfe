"""The options that several commands share."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

FORMATS = {".txt": "text", ".json": "json", ".md": "markdown", ".markdown": "markdown"}
_GUID = re.compile(r"(?![0-]+$)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _NonEmptyPath(click.Path):
    """A path parameter that rejects an empty string."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # An unset shell variable must not select the whole working directory.
        if value == "":
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


PATH = _NonEmptyPath(path_type=Path)
FILE = _NonEmptyPath(dir_okay=False, path_type=Path)
flag = partial(click.option, is_flag=True)
repeatable_option = partial(click.option, multiple=True)


def combine_options[F: Callable[..., Any]](*decorators: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that applies `decorators`, the first outermost."""

    def apply_decorators(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def format_extensions(formats: Mapping[str, str]) -> str:
    """Return the first extension of each of `formats`, as in `.json, .md or .txt`."""
    extensions_by_format = {name: extension for extension, name in reversed(list(formats.items()))}
    *leading_extensions, last_extension = sorted(extensions_by_format.values())
    return f"{', '.join(leading_extensions)} or {last_extension}"


def build_output_options[F: Callable[..., Any]](formats: Mapping[str, str]) -> Callable[[F], F]:
    """Return the `--format` and `--out` options. `formats` maps extensions to format names."""
    return combine_options(
        click.option(
            "--format",
            "output_format",
            type=click.Choice(list(dict.fromkeys(formats.values()))),
            default="text",
            help="The format of standard output. Default: text.",
        ),
        repeatable_option(
            "--out",
            "out_files",
            type=FILE,
            help=f"Also write a {format_extensions(formats)} file. Repeatable.",
        ),
    )


def _parse_variable(text: str) -> list[str]:
    if "=" not in text[1:]:
        # The text after the name may be a secret.
        redacted_text = re.sub(r"(?s)(?<=[^\w-]).+", "...", text)
        raise click.BadParameter(f"{redacted_text!r} is not NAME=VALUE")
    return text.split("=", 1)


def _parse_guid(text: str) -> str:
    if not _GUID.fullmatch(guid := text.strip().lower()):
        raise click.BadParameter(f"{text!r} is not a GUID")
    return guid


_guid_option = partial(click.option, type=_parse_guid, metavar="GUID")

environment = combine_options(
    click.option(
        "--env",
        metavar="NAME",
        help="The environment, where manifests have several. Default: EVALSYNC_ENV.",
    ),
    repeatable_option(
        "--var",
        "variables",
        type=_parse_variable,
        metavar="NAME=VALUE",
        callback=lambda _context, _parameter, pairs: dict(pairs),
        help="Set a variable. Repeatable.",
    ),
)
manifests = combine_options(
    click.argument("paths", nargs=-1, type=PATH, metavar="[PATH]..."), environment
)
selectors = combine_options(
    repeatable_option(
        "--target",
        "targets",
        metavar="KIND/GLOB",
        help="Only these objects. KIND is process, evaluator, evalSet or evaluation. Repeatable.",
    ),
    repeatable_option(
        "--exclude",
        "excludes",
        metavar="KIND/GLOB",
        help="Skip these objects, even if they are targets. Repeatable.",
    ),
)
reporting = combine_options(
    build_output_options(FORMATS), flag("--full", help="Do not group changes or truncate values.")
)
connection = combine_options(
    click.option(
        "--backend",
        type=click.Choice(["http", "uip", "local"]),
        help="How to reach the service; local is a file, with no tenant. "
        "Default: EVALSYNC_BACKEND, else http if credentials are set, else uip.",
    ),
    click.option("--url", metavar="URL", help="The tenant's URL. Default: UIPATH_URL."),
    click.option("--tenant", metavar="NAME", help="The tenant, if not the URL's or the login's."),
    click.option(
        "--api-profile",
        type=FILE,
        help="The profile that `doctor --learn` wrote. Default: EVALSYNC_API_PROFILE, "
        "else api-profile.yaml at the repository's root.",
    ),
    click.option(
        "--parallelism",
        type=click.IntRange(1, 256),
        metavar="N",
        help="The limit on concurrent requests. Default: as many as the service allows.",
    ),
    flag("--verbose", "-v", help="Log each request, without credentials."),
)
_prune = flag("--prune", help="Delete live objects that no manifest lists.")
planning = combine_options(manifests, _prune, selectors, reporting, connection)
process = combine_options(
    click.option(
        "--process", "process_name", metavar="NAME", help="The process's name. Needs --folder."
    ),
    click.option(
        "--folder", metavar="PATH", help="Its Orchestrator folder, such as Shared/Support."
    ),
    _guid_option("--process-key", help="The process's key, instead of --process."),
    _guid_option("--folder-key", help="The folder's key, instead of --folder."),
)
