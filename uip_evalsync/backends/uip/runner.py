"""Runs `uip` with a timeout and an output limit."""

import logging
import os
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import takewhile
from typing import IO

from uip_evalsync.backends.uip.executable import INSTALL_HINT, REQUIREMENTS_HINT, find_launcher
from uip_evalsync.backends.uip.output import CompletedCommand
from uip_evalsync.backends.uip.recorder import RECORD_LINE, add_recorder, parse_records
from uip_evalsync.errors import RunInterruptedError, ServiceError, TransientError
from uip_evalsync.processes import kill_process_tree, start_process

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60.0
INSTALL_TIMEOUT_SECONDS = 300.0
MAX_OUTPUT_BYTES = 100_000_000
_GLOBAL_FLAGS = ("--output", "json", "--no-interactive")
# By default `uip` may install another version of itself during a command.
_ENVIRONMENT_OVERRIDES = {"UIPATH_CLI_DISABLE_VERSION_SYNC": "true", "NO_COLOR": "1"}


class UipRunner:
    def __init__(self, origin: str) -> None:
        self._launcher = find_launcher()
        self._environment = {**os.environ, **_ENVIRONMENT_OVERRIDES}
        if self._environment.pop("UIPATH_URL", "").strip():
            self._environment["UIPATH_URL"] = origin  # `uip` expects only the host in it
        self._children: set[subprocess.Popen[bytes]] = set()
        self._used_tools: set[str] = set()
        self._is_closed = False
        self.tenant = ""
        """Passed to every call once set, so that a new login cannot redirect later calls."""

    def build_command_line(self, arguments: list[str]) -> list[str]:
        """Add the global flags before the flags in `arguments`, the last of which may be a list."""
        subcommand = _get_subcommand(arguments)
        tenant_flag = [f"--tenant={self.tenant}"] if self.tenant else []
        flags = [*_GLOBAL_FLAGS, *tenant_flag, *arguments[len(subcommand) :]]
        return [*self._launcher, *subcommand, *flags]

    def run_command(
        self, arguments: list[str], *, should_block_writes: bool = False
    ) -> CompletedCommand:
        """Run `uip` with `arguments` and the recorder. Raise TransientError on a timeout."""
        subcommand, tool = " ".join(_get_subcommand(arguments)), arguments[0]
        may_install = tool in ("eval", "or") and tool not in self._used_tools
        self._used_tools.add(tool)
        timeout = INSTALL_TIMEOUT_SECONDS if may_install else TIMEOUT_SECONDS
        command_line, started_at = self.build_command_line(arguments), time.monotonic()
        environment = add_recorder(self._environment, should_block_writes=should_block_writes)
        with ExitStack() as stack:
            try:
                child = stack.enter_context(start_process(command_line, environment))
            except (OSError, ValueError) as error:
                raise ServiceError(f"cannot start `uip`: {error}", INSTALL_HINT) from None
            self._children.add(child)
            stack.callback(self._children.discard, child)
            readers = [_start_reader(child, pipe) for pipe in (child.stdout, child.stderr) if pipe]
            if self._is_closed:
                raise RunInterruptedError("interrupted")
            try:
                deadline = started_at + timeout
                stdout, stderr = (reader.result(deadline - time.monotonic()) for reader in readers)
                exit_code = child.wait(deadline - time.monotonic())
            except TimeoutError, subprocess.TimeoutExpired:
                message = f"`uip {subcommand}` timed out after {timeout:.0f} s"
                hint = "check the network" + (f"; {REQUIREMENTS_HINT}" if may_install else "")
                raise TransientError(message, hint, is_overloaded=True) from None
        elapsed_seconds = time.monotonic() - started_at
        log.debug("uip %s -> exit %d in %.0f ms", subcommand, exit_code, elapsed_seconds * 1000)
        is_loaded, exchanges = parse_records(subcommand, stdout + stderr)
        stdout, stderr = RECORD_LINE.sub("", stdout), RECORD_LINE.sub("", stderr)
        return CompletedCommand(subcommand, exit_code, stdout, stderr, is_loaded, exchanges)

    def close(self) -> None:
        self._is_closed = True
        for child in list(self._children):
            kill_process_tree(child)


def _start_reader(child: subprocess.Popen[bytes], pipe: IO[bytes]) -> Future[str]:
    """Read `pipe` in a thread. Unlike `Popen.communicate`, stop at MAX_OUTPUT_BYTES."""
    output_future: Future[str] = Future()

    def read_pipe() -> None:
        buffer = bytearray()
        with pipe:
            while len(buffer) <= MAX_OUTPUT_BYTES and (chunk := pipe.read(1 << 16)):
                buffer += chunk
        if len(buffer) <= MAX_OUTPUT_BYTES:
            output_future.set_result(buffer.decode("utf-8-sig", errors="replace"))
            return
        kill_process_tree(child)
        message = f"`uip` printed more than {MAX_OUTPUT_BYTES // 10**6} MB"
        output_future.set_exception(
            ServiceError(message, "use --backend http, with a small pageSize")
        )

    threading.Thread(target=read_pipe, daemon=True).start()
    return output_future


def _get_subcommand(arguments: list[str]) -> list[str]:
    return list(takewhile(lambda argument: not argument.startswith("--"), arguments))
