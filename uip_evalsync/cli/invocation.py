"""Converts the options that commands share into manifests, a backend, plans and reports."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import click

from uip_evalsync import api
from uip_evalsync.backends.base import Backend
from uip_evalsync.backends.settings import register_environment_credentials
from uip_evalsync.cli import console
from uip_evalsync.cli.options import FORMATS
from uip_evalsync.cli.outputs import ReportOutput
from uip_evalsync.cli.progress import ProgressDisplay
from uip_evalsync.manifest.builder import normalize_folder_path
from uip_evalsync.model.objects import Manifest, Process
from uip_evalsync.model.plans import Plan
from uip_evalsync.model.results import Result
from uip_evalsync.report.commands import Commands
from uip_evalsync.report.notices import list_plan_warnings, summarize_lint
from uip_evalsync.report.report import Report


@dataclass(frozen=True)
class Invocation:
    """The values of `options.planning` and `options.process`, or of a subset of them."""

    paths: tuple[Path, ...] = ()
    env: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    prune: bool = False
    targets: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    output_format: str = "text"
    out_files: tuple[Path, ...] = ()
    full: bool = False
    backend: str | None = None
    url: str | None = None
    tenant: str | None = None
    api_profile: Path | None = None
    parallelism: int | None = None
    verbose: bool = False
    process_name: str | None = None
    folder: str | None = None
    process_key: str | None = None
    folder_key: str | None = None
    is_drift: bool = False

    def __post_init__(self) -> None:
        register_environment_credentials()
        console.configure_logging(self.verbose)

    def load_manifests_silently(self) -> tuple[Manifest, ...]:
        return api.load(*self.paths, env=self.env, variables=self.variables)

    def load_manifests(self, *, show_warnings: bool = True) -> tuple[Manifest, ...]:
        """Load the manifests in `paths`, and print their lint warnings if `show_warnings`."""
        manifests = self.load_manifests_silently()
        if show_warnings:
            _show_lint_warnings(manifests)
        else:  # the Action annotates them even if the command fails before it shows them
            console.publish_results(*(*manifest.warnings for manifest in manifests))
        if self.env and not any(manifest.environment for manifest in manifests):
            console.show_warnings([f"--env {self.env} has no effect: no manifest has environments"])
        return manifests

    def connect_backend(self) -> Backend:
        """Open the backend that the connection options select."""
        return api.connect(
            self.backend,
            url=self.url,
            tenant=self.tenant,
            api_profile=self.api_profile,
            paths=self.paths,
            parallelism=self.parallelism,
            progress=self.progress_display,
        )

    @cached_property
    def progress_display(self) -> ProgressDisplay:
        return ProgressDisplay(allow_bar=not self.verbose)

    def create_output(
        self,
        manifests: tuple[Manifest, ...],
        formats: Mapping[str, str] = FORMATS,
        extra_inputs: Iterable[Path] = (),
    ) -> ReportOutput:
        """Return the report's destinations, which exclude `extra_inputs` and `manifests`' files."""
        inputs = {*manifest.files for manifest in manifests}
        inputs.update(path.resolve() for path in extra_inputs)
        return ReportOutput(self.output_format, self.out_files, inputs, formats)

    def build_report(self, plan: Plan, result: Result | None = None) -> Report:
        return Report(plan, result, self.is_drift, self.commands, self.full)

    def show_warnings(self, plan: Plan) -> None:
        """Print the warnings of `plan`, and the lint warnings of its manifests or their count."""
        if (lint_summary := summarize_lint(plan)) and not self.full:
            console.show_warnings([lint_summary])
        else:
            _show_lint_warnings(plan.request.manifests)
        console.show_warnings(list_plan_warnings(plan))

    def make_plan(
        self, manifests: tuple[Manifest, ...], backend: Backend, plan_file: Path | None = None
    ) -> Plan:
        """Plan `manifests` against `backend`. With `plan_file`, refuse changes that it lacks."""
        with self.progress_display:
            return api.plan(
                manifests,
                backend,
                prune=self.prune,
                targets=self.targets,
                excludes=self.excludes,
                reviewed=plan_file,
                drift=self.is_drift,
            )

    def parse_process(self) -> Process | None:
        """Return the process that the flags name, or None if they name none."""
        name_flags = ((self.process_name or "").strip(), normalize_folder_path(self.folder or ""))
        key_flags = (self.process_key or "", self.folder_key or "")
        if not any(name_flags + key_flags):
            return None
        if all(name_flags) and not any(key_flags):
            return Process(*name_flags)
        if all(key_flags) and not any(name_flags):
            return Process(key=key_flags[0], folder_key=key_flags[1])
        raise click.UsageError("give --process and --folder, or --process-key and --folder-key")

    @property
    def commands(self) -> Commands:
        """The options of this invocation that a suggested command repeats."""
        connection = {
            "backend": self.backend,
            "url": self.url,
            "tenant": self.tenant,
            "api-profile": self.api_profile,
        }
        scope = (
            *(path.as_posix() for path in self.paths),
            *(["--prune"] if self.prune else []),
            *(f"--target={target}" for target in self.targets),
            *(f"--exclude={exclude}" for exclude in self.excludes),
        )
        return Commands(connection, self.variables, scope)


def _show_lint_warnings(manifests: tuple[Manifest, ...]) -> None:
    console.show_problems([*manifest.warnings for manifest in manifests])
