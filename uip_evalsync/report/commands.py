"""Builds suggested commands, quoted for the user's shell and without secrets."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from uip_evalsync.model.objects import Manifest
from uip_evalsync.text.redaction import find_secrets, has_secret


class _QuotedArgument(str):
    """A command-line argument that is already in the shell's syntax."""


class Commands(NamedTuple):
    """The arguments of this run that a suggested command repeats."""

    connection: Mapping[str, object] = frozendict()
    """The connection options by flag name. None for one that was omitted."""
    variables: Mapping[str, str] = frozendict()
    scope: tuple[str, ...] = ()
    """The path and selection arguments."""

    def format_command(self, *arguments: str) -> str:
        """Return `evalsync` with `arguments` and the connection flags, quoted for the shell."""
        flags = (f"--{flag}={value}" for flag, value in self.connection.items() if value)
        return format_arguments("evalsync", *arguments, *flags)

    def list_scope_arguments(self, manifests: Sequence[Manifest]) -> Iterator[str]:
        """Yield `scope`, and the `--env` and `--var` flags that `manifests` use."""
        yield from self.scope
        if environment := max((manifest.environment for manifest in manifests), default=""):
            yield f"--env={environment}"
        for name, value in self.variables.items():
            if dependents := [manifest for manifest in manifests if name in manifest.variables]:
                is_secret = has_secret(value, (name,)) or _supplies_secret(name, dependents)
                yield _format_secret_variable(name) if is_secret else f"--var={name}={value}"


def _supplies_secret(variable_name: str, manifests: Sequence[Manifest]) -> bool:
    """Return whether `variable_name` supplies any part of a secret in `manifests`."""
    for manifest in manifests:
        for desired in manifest.suite:
            for path, _ in find_secrets(desired.fields):
                if variable_name in manifest.get_variables_at(desired, path):
                    return True
    return False


def _format_secret_variable(name: str) -> _QuotedArgument:
    """Return a `--var` flag for `name` that fails in the shell until the user supplies the value.

    A pasted `[hidden]` would be applied as the value.
    """
    placeholder = re.sub(r"^(?=\d)|[^A-Z\d]", "_", name.upper())
    value = f"<{placeholder}>" if os.name == "nt" else f'"${{{placeholder}:?}}"'
    return _QuotedArgument(format_arguments(f"--var={name}=") + value)


def format_arguments(*arguments: str) -> str:
    """Join `arguments`, quoted for the shell."""
    return " ".join(map(_quote_argument, arguments))


def _quote_argument(argument: str) -> str:
    if type(argument) is _QuotedArgument:
        return argument
    return quote_for_windows(argument) if os.name == "nt" else shlex.quote(argument)


def quote_for_windows(argument: str) -> str:
    """Quote `argument` for both cmd.exe and PowerShell if possible, otherwise for PowerShell."""
    if re.fullmatch(r"[\w=/:.\\-]+", argument):
        return argument
    if not re.search(r'["\u201c-\u201e$`%!]|\\$', argument):  # special inside double quotes
        return f'"{argument}"'
    return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", argument) + "'"
