"""Locates `uip`, so that it starts without a shell, and checks command line lengths."""

import os
import re
import sys
from pathlib import Path
from subprocess import list2cmdline

from uip_evalsync.backends.settings import find_uip
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import find_executables, is_regular_file

REQUIREMENTS_HINT = (
    "evalsync needs `uip` 1.204 or later, with the tool that `uip tools install eval` adds"
)
INSTALL_HINT = (
    "install 1.204 or later with `npm install -g @uipath/cli`, and then run "
    "`uip tools install eval` and `uip login`"
)
# The last line of a shim by npm, pnpm or yarn: "%dp0%\node_modules\...\index.js" %*
_SHIM_TARGET = re.compile(r'"%~?dp0%?\\([^"%]+)"\s+%\*')
_MAX_WINDOWS_COMMAND_LENGTH = 32_766
_MAX_LINUX_ARGUMENT_BYTES = 131_071
_ENTRY_BYTES = 9  # per argument or variable: a pointer and a terminating zero byte
_RESERVED_BYTES = 4096  # for the interpreter's own arguments and the variables that evalsync adds


def find_launcher(platform: str = sys.platform) -> list[str]:
    """Return the arguments that start `uip` on `platform`."""
    path = find_uip(platform)
    if path is None:
        raise EvalsyncError("UiPath's `uip` command is not on PATH", INSTALL_HINT)
    return _resolve_shim(path) if path.suffix == ".cmd" else [str(path)]


def find_length_violation(command: list[str], platform: str = sys.platform) -> str:
    """Return how `command` exceeds the length limits of `platform`, or ""."""
    if platform == "win32":
        length = len(list2cmdline(command).encode("utf-16-le")) // 2
        return _format_violation(length, _MAX_WINDOWS_COMMAND_LENGTH, "characters")
    sizes = [len(argument.encode()) for argument in command]
    if platform == "linux" and max(sizes) > _MAX_LINUX_ARGUMENT_BYTES:
        return _format_violation(max(sizes), _MAX_LINUX_ARGUMENT_BYTES, "bytes")
    if sum(sizes) < _RESERVED_BYTES:
        return ""
    environment_bytes = sum(
        len("=".join(variable)) + _ENTRY_BYTES for variable in os.environ.items()
    )
    available_bytes = os.sysconf("SC_ARG_MAX") - environment_bytes - _RESERVED_BYTES
    return _format_violation(sum(sizes) + len(sizes) * _ENTRY_BYTES, available_bytes, "bytes")


def _format_violation(size: int, limit: int, unit: str) -> str:
    return f"{size:,} {unit}, where this system allows {limit:,}" if size > limit else ""


def _resolve_shim(shim: Path) -> list[str]:
    """Return the command that `shim` runs, since cmd.exe would interpret & | and % in user text."""
    match = _SHIM_TARGET.search(shim.read_text(encoding="utf-8", errors="replace"))
    target = shim.parent.joinpath(*match[1].split("\\")) if match else None
    if target is None or target.suffix.lower() in (".cmd", ".bat") or not is_regular_file(target):
        raise EvalsyncError(
            f"cannot determine what {shim} runs, and will not pass your text through cmd.exe",
            f"{INSTALL_HINT}; or use --backend http",
        )
    if target.suffix.lower() == ".exe":
        return [str(target)]
    candidates = (shim.with_name("node.exe"), *find_executables("node.exe"))
    node = next(filter(is_regular_file, candidates), None)
    if node is None:
        raise EvalsyncError("`uip` needs node.exe, which is not on PATH", "install Node.js")
    return [str(node), str(target)]
