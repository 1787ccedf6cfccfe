"""The `--out`, `--cases` and `--force` options of `pull` and `import`."""

from collections.abc import Sequence

import click

from uip_evalsync.cli import console
from uip_evalsync.cli.options import combine_options
from uip_evalsync.manifest.write.output import CASE_FORMATS, ManifestOutput
from uip_evalsync.manifest.write.writer import format_manifest
from uip_evalsync.model.objects import Desired, Process, Suite
from uip_evalsync.text.wording import format_count

options = combine_options(
    click.option(
        "--out",
        type=click.Path(),
        metavar="FILE|DIR/",
        help="A file, or a directory with files for prompts and cases. Default: standard output.",
    ),
    click.option(
        "--cases",
        type=click.Choice(CASE_FORMATS),
        help="With --out DIR/, the format of each set's cases. Default: yaml.",
    ),
    click.option("--force", is_flag=True, help="Overwrite existing files, even uncommitted ones."),
)


def create_output(out: str | None, cases: str | None, force: bool) -> ManifestOutput | None:
    """Return the destination for `out` and `cases`, or None for standard output."""
    return ManifestOutput(out or "", cases, force) if out or cases else None


def write_output(
    output: ManifestOutput | None,
    process: Process,
    suite: Suite[Desired],
    incomplete: Sequence[str] = (),
) -> None:
    """Write the manifest of `suite` and `process` to `output`, or else to standard output."""
    if output is None:
        console.write_text(format_manifest(process, suite, incomplete=incomplete))
        return
    result = output.write_manifest(process, suite, incomplete)
    console.show_warnings(result.warnings)
    if result.file_count > 1:
        included_files = format_count(result.file_count - 1, "file")
        console.print_message(f"Wrote {result.path}, and {included_files} that it reads.")
