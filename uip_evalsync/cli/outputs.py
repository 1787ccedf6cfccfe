"""Writes a report to standard output and to the `--out` files."""

import os
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from uip_evalsync.cli import console
from uip_evalsync.cli.options import format_extensions
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, path_exists, write_file
lazy from uip_evalsync.report.json_report import render_json
lazy from uip_evalsync.report.markdown import render_markdown
lazy from uip_evalsync.report.report import Report
lazy from uip_evalsync.report.text import render_text

type _Renderer = Callable[[str, bool], str]


class ReportOutput:
    """The destinations of a report, validated before the first request to the service."""

    def __init__(
        self,
        output_format: str,
        files: Iterable[Path],
        inputs: Container[Path],
        formats: Mapping[str, str],
    ) -> None:
        self.format = output_format
        self._files: dict[Path, str] = {}
        for path in files:
            if path.suffix.lower() not in formats:
                extensions = format_extensions(formats)
                raise EvalsyncError(f"--out {path}: the name must end in {extensions}")
            if Path(os.path.realpath(path)) in inputs:
                raise EvalsyncError(f"--out {path} would overwrite a file that this run reads")
            directory = next(filter(path_exists, path.absolute().parents))
            if not (is_directory(directory) and os.access(directory, os.W_OK)):
                raise EvalsyncError(f"--out {path}: cannot write in {directory}")
            self._files[path] = formats[path.suffix.lower()]

    def write_report(self, report: Report, *, to_stdout: bool = True) -> None:
        """Write `report` to the `--out` files and, if `to_stdout`, to standard output."""
        console.publish_results(report)
        if to_stdout:
            self._write_stdout(partial(_render_report, report, is_saved=False))
        self.write_destinations(partial(_render_report, report, is_saved=True), to_stdout=False)

    def write_destinations(self, renderer: _Renderer, *, to_stdout: bool = True) -> None:
        """Write each destination with the text from `renderer(format_name, use_color)`."""
        renderer = cache(renderer)
        # Files come first, so that a closed or full standard output cannot lose them.
        try:
            for path, format_name in self._files.items():
                # JSON contains complete objects, so it gets the file mode of a backup.
                write_file(path, renderer(format_name, False), is_private=format_name == "json")
        finally:
            if to_stdout:
                self._write_stdout(renderer)

    def has_file(self, path: Path) -> bool:
        """Return whether the existing file `path` is a destination."""
        return any(path_exists(file) and file.samefile(path) for file in self._files)

    def remove_file(self, path: Path) -> None:
        """Stop writing to the existing file `path`."""
        for file in list(filter(path_exists, self._files)):
            if file.samefile(path):
                del self._files[file]

    def _write_stdout(self, renderer: _Renderer) -> None:
        console.write_text(renderer(self.format, self.format == "text" and console.has_color()))


def _render_report(report: Report, output_format: str, use_color: bool, *, is_saved: bool) -> str:
    if output_format == "json":
        return render_json(report, is_saved=is_saved)
    if output_format == "markdown":
        return render_markdown(report)
    return render_text(report, use_color)
