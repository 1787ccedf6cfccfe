"""`evalsync pull`."""

from pathlib import Path
from typing import Any, NamedTuple

import click

from uip_evalsync import api
from uip_evalsync.cli import console, manifest_output, options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.errors import ManifestError
from uip_evalsync.manifest.discovery import discover_manifests
from uip_evalsync.manifest.write.include_advice import format_include_advice
from uip_evalsync.manifest.write.output import CasesOutput, ManifestOutput, is_directory_argument
from uip_evalsync.manifest.write.writer import format_evaluations, summarize_suite
from uip_evalsync.sources.edit.transaction import recover_files
from uip_evalsync.text.wording import format_count
lazy from uip_evalsync.report.pull import format_update_lines, render_pull_markdown

_EXAMPLES = """\b
Examples:
  evalsync pull --update --env production
  evalsync pull --process support-agent --folder Shared/Support --out evals/ --cases csv
  evalsync pull --folder Shared/Support --out evals/
  evalsync pull support.evalsync.yaml --set Regression --out cases/added.yaml"""
_REPORT_FORMATS = {".md": "markdown", ".markdown": "markdown"}


class _Flags(NamedTuple):
    out: str | None
    cases: str | None
    force: bool
    allow_secrets: bool


@click.command(epilog=_EXAMPLES)
@click.option(
    "--update", is_flag=True, help="Write edits on the service into the manifests' files."
)
@click.option(
    "--prune", is_flag=True, help="With --update, remove what was deleted on the service."
)
@click.option("--allow-secrets", is_flag=True, help="Also write passwords, tokens and API keys.")
@options.selectors
@options.process
@click.option("--set", "set_name", metavar="NAME", help="Only this set's unmanaged evaluations.")
@manifest_output.options
@options.manifests
@options.connection
def pull(update: bool, set_name: str | None, **option_values: Any) -> ExitCode:
    """Write live objects to files.

    \b
    --update [PATH]...     write edits on the service into your files
                           (--out FILE.md saves the report)
    --process, --folder    write the process's manifest
    --folder, --out DIR/   write a manifest for each process of the folder
    MANIFEST --set NAME    write a set's unmanaged cases, to !include
    """
    flags = _Flags(*map(option_values.pop, _Flags._fields))
    out_files = (Path(flags.out),) if update and flags.out else ()
    invocation = Invocation(**option_values, out_files=out_files)
    process_flags = invocation.process_name, invocation.process_key, invocation.folder_key
    if update:
        if flags.cases or set_name is not None or invocation.parse_process():
            raise click.UsageError(
                "--update writes the manifests' own files: it takes no process, --set or --cases"
            )
        return _pull_update(invocation, flags)
    if invocation.prune or invocation.targets or invocation.excludes:
        raise click.UsageError("--prune, --target and --exclude go with --update")
    if set_name is not None:
        _pull_set(invocation, flags, set_name)
    elif invocation.paths:
        raise click.UsageError(
            "a manifest goes with --update or --set NAME; to write a new one, give its file "
            "with --out"
        )
    # An empty --process is a variable that was not set, so it must not select the whole folder.
    elif invocation.folder and all(flag is None for flag in process_flags):
        _pull_folder(invocation, flags, invocation.folder)
    else:
        _pull_process(invocation, flags)
    return ExitCode.OK


def _pull_update(invocation: Invocation, flags: _Flags) -> ExitCode:
    """Run `pull --update`, report its result, and return the exit code."""
    if flags.out and Path(flags.out).suffix.lower() not in _REPORT_FORMATS:
        raise click.UsageError("with --update, --out names the report, and must end in .md")
    discovered_manifests = discover_manifests(invocation.paths or [Path()])
    console.show_warnings(recover_files(path for path, _ in discovered_manifests))
    manifests = invocation.load_manifests()
    output = invocation.create_output(manifests, _REPORT_FORMATS)
    with invocation.connect_backend() as backend, invocation.progress_display:
        update = api.pull_update(
            manifests,
            backend,
            prune=invocation.prune,
            force=flags.force,
            allow_secrets=flags.allow_secrets,
            targets=invocation.targets,
            excludes=invocation.excludes,
        )
    console.show_warnings(update.warnings)
    for line in format_update_lines(update):
        console.print_message(line)
    if update.unwritten:
        console.show_problems(update.unwritten)
        count_text = format_count(len(update.unwritten), "edit")
        console.print_message(f"{count_text} must be made by hand.")
    if update.files:
        console.print_message("Review the changes, and commit them.")
    console.publish_results(update)
    output.write_destinations(lambda *_: render_pull_markdown(update), to_stdout=False)
    return ExitCode.ERROR if update.unwritten else ExitCode.OK


def _pull_process(invocation: Invocation, flags: _Flags) -> None:
    if not (process := invocation.parse_process()):
        raise click.UsageError(
            "give --update, or --process and --folder, or --process-key and --folder-key, "
            "or a manifest and --set"
        )
    output = manifest_output.create_output(flags.out, flags.cases, flags.force)
    with invocation.connect_backend() as backend, invocation.progress_display:
        result = api.pull(process, backend, allow_secrets=flags.allow_secrets)
    console.show_warnings(result.warnings)
    manifest_output.write_output(output, process, result.suite, result.incomplete_fields)
    console.print_message(f"Pulled {summarize_suite(result.suite)} from {backend.target}.")


def _pull_folder(invocation: Invocation, flags: _Flags, folder: str) -> None:
    """Write a manifest for each process in the Orchestrator `folder`."""
    if not (flags.out and is_directory_argument(flags.out)):
        raise click.UsageError(
            "give --process and --folder for one process, or --out DIRECTORY/ for the whole folder"
        )
    output = ManifestOutput(flags.out, flags.cases, flags.force)
    with invocation.connect_backend() as backend, invocation.progress_display:
        processes, warnings = api.pull_folder(folder, backend, allow_secrets=flags.allow_secrets)
    console.show_warnings(warnings)
    manifest_contents = [
        (process, pulled_process.suite, pulled_process.incomplete_fields)
        for process, pulled_process in processes.items()
    ]
    results = output.write_missing_manifests(manifest_contents)
    for (process, suite, _), result in zip(manifest_contents, results, strict=True):
        warnings = [*(processes[process].warnings if result.file_count else ()), *result.warnings]
        console.show_warnings([f"{process}: {warning}" for warning in warnings])
        if result.file_count:
            console.print_message(f"Wrote {result.path}: {summarize_suite(suite)}.")
    process_count = sum(bool(result.file_count) for result in results)
    console.print_message(f"Pulled {format_count(process_count, 'process')} from {backend.target}.")


def _pull_set(invocation: Invocation, flags: _Flags, set_name: str) -> None:
    """Write the unmanaged cases of the set `set_name`, and print how to include them."""
    if invocation.parse_process():
        raise click.UsageError("with --set, the manifest names the process")
    output_path, case_format, _, allow_secrets = flags
    has_output = output_path or case_format
    output = CasesOutput(output_path or "", set_name, case_format) if has_output else None
    manifest, *other_manifests = invocation.load_manifests()
    if other_manifests:
        raise click.UsageError("--set needs one manifest: name its file")
    with invocation.connect_backend() as backend, invocation.progress_display:
        cases, warnings = api.pull_set(manifest, set_name, backend, allow_secrets=allow_secrets)
    console.show_warnings(warnings)
    if not cases:
        message = f"{set_name!r} has no evaluations beyond the manifest's; nothing was written."
        console.print_message(message)
        return
    if output:
        path, _, warnings = output.write_cases(cases)
        console.show_warnings(warnings)
    else:
        path = manifest.path.with_name("FILE.yaml")
        console.write_text(format_evaluations(cases))
    advice_lines = format_include_advice(manifest, set_name, path)
    if output and _is_included(invocation, path):
        advice_lines = [f"A glob in the manifest already includes {path}: there is nothing to add."]
    for line in (f"Pulled {format_count(len(cases), 'evaluation')}.", *advice_lines):
        console.print_message(line)


def _is_included(invocation: Invocation, output_path: Path) -> bool:
    try:
        [manifest] = invocation.load_manifests_silently()
    except ManifestError:
        return True  # it loaded before `output_path` was written, so it must include `output_path`
    return output_path.resolve() in manifest.files
