"""The destinations of `pull` and `import`: a single file, or a directory of files."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

import yaml

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, write_file
from uip_evalsync.manifest.discovery import MANIFEST_SUFFIXES
from uip_evalsync.manifest.write.cases import CASE_SUFFIXES, format_cases
from uip_evalsync.manifest.write.writer import build_declaration, build_document, dump_manifest
from uip_evalsync.manifest.write.yaml_writer import TaggedScalar
from uip_evalsync.model.objects import Desired, Process, Suite
from uip_evalsync.sources.source import is_read_unchanged
from uip_evalsync.text.names import build_slug
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import Json, JsonObject

CASE_FORMATS = ("yaml", "jsonl", "csv", "xlsx")
_MAX_INLINE_PROMPT_LENGTH = 200
# A file directly in `cases` or `prompts`, which only one process of a directory may use.
_TOP_LEVEL_FILE = re.compile(r"\b(cases|prompts)/[^/\s]+\.\w")

type Draft = tuple[Process, Suite[Desired], Sequence[str]]
"""A manifest to write: its process, its suite, and the fields that could not be read."""
type _Files = dict[Path, str | bytes]


class WriteResult(NamedTuple):
    path: Path
    """The manifest, or the file of cases."""
    file_count: int
    warnings: list[str]


class ManifestOutput:
    """The destination of a manifest. Create it before any request, so an invalid `out` fails early.

    `out` is a string, since a Path drops the trailing slash that marks a directory.
    """

    def __init__(self, out: str, case_format: str | None = None, force: bool = False) -> None:
        self._suffix = _get_case_suffix(out, case_format)
        self._path = Path(out)
        self._is_directory = is_directory_argument(out)
        self._force = force
        if self._is_directory:
            return
        if self._path.suffix.lower() not in (".yaml", ".yml"):
            raise EvalsyncError(
                f"--out {out}: a manifest is YAML, so the name must end in .yaml",
                "for separate case files, pass a directory: --out DIRECTORY/ --cases csv",
            )
        self._check_overwrite([self._path])

    def write_manifest(
        self, process: Process, suite: Suite[Desired], incomplete: Sequence[str] = ()
    ) -> WriteResult:
        """Write `suite` for `process`. `incomplete` lists the fields that could not be read."""
        files: _Files = {}
        path, subdirectory = self._path, ""
        if self._is_directory:
            path, subdirectory = _ManifestDirectory(self._path).assign_paths(process)
        result = self._add_files(files, (process, suite, incomplete), path, subdirectory)
        self._write_files(files)
        return result

    def write_missing_manifests(self, drafts: Sequence[Draft]) -> list[WriteResult]:
        """Write the `drafts` that the directory lacks. A skipped one has a `file_count` of 0."""
        directory = _ManifestDirectory(self._path)
        files: _Files = {}
        results = []
        for draft in drafts:
            old_path = directory.find_manifest(draft[0])
            path, subdirectory = directory.assign_paths(draft[0], is_one_of_many=True)
            old_path = old_path or path
            if os.path.lexists(old_path) and not (self._force and old_path == path):
                results.append(WriteResult(old_path, 0, [f"skipped, as {old_path} already exists"]))
            else:
                results.append(self._add_files(files, draft, path, subdirectory))
        if not files:
            paths = format_list(str(result.path) for result in results)
            hint = "to merge edits from the service, run `evalsync pull --update`"
            raise EvalsyncError(f"a manifest already exists for each process: {paths}", hint)
        self._write_files(files)
        return results

    def _add_files(self, files: _Files, draft: Draft, path: Path, subdirectory: str) -> WriteResult:
        """Add `draft` to `files` as the manifest `path`, with its includes in `subdirectory`."""
        self._check_overwrite([path])
        document = build_document(*draft)
        old_file_count = len(files)
        warnings = self._extract_files(files, document, subdirectory) if self._is_directory else []
        # The manifest is written last, so that it never includes a missing file.
        files[path] = dump_manifest(document)
        if not path.name.lower().endswith(MANIFEST_SUFFIXES):
            warnings.append(f"commands discover only *.evalsync.yaml: pass {path} as an argument")
        return WriteResult(path, len(files) - old_file_count, warnings)

    def _extract_files(self, files: _Files, document: JsonObject, subdirectory: str) -> list[str]:
        """Move the cases and long prompts of `document` to `files`, and return the warnings."""
        stem_counts: Counter[str] = Counter()

        def add_file(directory: str, object_name: str, suffix: str, content: str | bytes) -> str:
            stem = posixpath.join(directory, subdirectory, build_slug(object_name))
            stem_counts[stem] += 1
            name = _append_serial(stem, stem_counts[stem]) + suffix
            files[self._path / name] = content
            return name

        lossy_set_names = []
        for eval_set in document.get("evalSets", ()):
            if cases := eval_set.get("evaluations"):
                suffix, content = format_cases(cases, self._suffix)
                name = add_file("cases", eval_set["name"], suffix, content)
                eval_set["evaluations"] = TaggedScalar("!include", name)
                if suffix != self._suffix:
                    lossy_set_names.append(eval_set["name"])
        for evaluator in document.get("evaluators", ()):
            config = evaluator.get("evaluatorConfig")
            if isinstance(config, dict) and _is_extractable(config.get("prompt")):
                name = add_file("prompts", evaluator["name"], ".md", config["prompt"])
                evaluator["evaluatorConfig"] = config | {"prompt": TaggedScalar("!text", name)}
        if not lossy_set_names:
            return []
        names = format_list(lossy_set_names)
        return [f"{self._suffix} cannot represent these sets, so they are in YAML: {names}"]

    def _write_files(self, files: _Files) -> None:
        self._check_overwrite(files)
        for path, content in files.items():
            write_file(path, content)

    def _check_overwrite(self, paths: Iterable[Path]) -> None:
        if not self._force and (path := next(filter(os.path.lexists, paths), None)):
            raise EvalsyncError(f"{path} already exists", "choose another name, or pass --force")


class CasesOutput:
    """The destination `out` for the cases of the set `set_name`. It never overwrites a file."""

    def __init__(self, out: str, set_name: str, case_format: str | None = None) -> None:
        file_name = build_slug(set_name) + _get_case_suffix(out, case_format)
        self._is_directory = is_directory_argument(out)
        self._path = Path(out, file_name) if self._is_directory else Path(out)
        name = self._path.name.lower()
        if not name.endswith(CASE_SUFFIXES) or name.endswith(MANIFEST_SUFFIXES):
            raise EvalsyncError(
                f"--out {out}: the cases are a list to include",
                f"end the name in one of {', '.join(CASE_SUFFIXES)}, "
                "but not in .evalsync.yaml, which marks a manifest",
            )
        _check_path_unused(self._path)

    def write_cases(self, evaluations: Sequence[Desired]) -> WriteResult:
        """Write `evaluations`. In a directory, a lossy format falls back to YAML."""
        path, warnings = self._path, []
        declarations = list(map(build_declaration, evaluations))
        suffix, content = format_cases(declarations, path.suffix.lower())
        if suffix != path.suffix.lower():
            cause = f"{path.suffix} cannot represent these cases"
            if not self._is_directory:
                raise EvalsyncError(f"--out {path}: {cause}", "end the name in .yaml")
            path, warnings = path.with_suffix(suffix), [f"{cause}, so they are in YAML"]
        _check_path_unused(path)
        write_file(path, content)
        return WriteResult(path, 1, warnings)


class _ManifestDirectory:
    """Assigns file names in `directory`, which may contain the manifests of several processes."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._identities: dict[Path, str] = {}
        """The process of each manifest, or "" if it does not name one literally."""
        self._top_level_owners: set[Path] = set()
        for suffix in MANIFEST_SUFFIXES:
            for path in sorted(directory.glob(f"*{suffix}")):
                self._identities[path], has_top_level_files = _inspect_manifest(path)
                if has_top_level_files:
                    self._top_level_owners.add(path)

    def find_manifest(self, process: Process) -> Path | None:
        """Return the path of the manifest of `process`, or None if the directory has none."""
        paths = (
            path for path, identity in self._identities.items() if identity == process.identity
        )
        return next(paths, None)

    def assign_paths(self, process: Process, *, is_one_of_many: bool = False) -> tuple[Path, str]:
        """Reserve a manifest for `process`, and a subdirectory of `cases` and `prompts` or ""."""
        for serial_number in count(1):
            stem = _append_serial(build_slug(process.name or "agent"), serial_number)
            paths = [self._directory / f"{stem}{suffix}" for suffix in MANIFEST_SUFFIXES]
            if all(self._identities.get(path, "") in ("", process.identity) for path in paths):
                break
        path = paths[0]
        self._identities[path] = process.identity
        subdirectories = (self._directory / name / stem for name in ("cases", "prompts"))
        is_only_manifest = len(self._identities) == 1 and not any(map(Path.is_dir, subdirectories))
        is_top_level = (is_only_manifest and not is_one_of_many) or self._top_level_owners == {path}
        if not is_top_level:
            self._top_level_owners.discard(path)
        return path, "" if is_top_level else stem


def is_directory_argument(out: str) -> bool:
    return out.endswith(("/", os.sep)) or (bool(out) and is_directory(Path(out)))


def _get_case_suffix(out: str, case_format: str | None) -> str:
    """Return the suffix of `case_format`. Raise if that is unknown or `out` is a file."""
    if case_format and not is_directory_argument(out):
        raise EvalsyncError("--cases requires a directory", "end --out in a slash: --out evals/")
    if case_format and case_format not in CASE_FORMATS:
        raise EvalsyncError(f"--cases {case_format}: the formats are {', '.join(CASE_FORMATS)}")
    return f".{case_format or 'yaml'}"


def _check_path_unused(path: Path) -> None:
    if os.path.lexists(path):
        cause = f"{path} already exists, and may contain cases pulled earlier"
        raise EvalsyncError(cause, "choose another name")


def _append_serial(stem: str, serial_number: int) -> str:
    # No slug has two consecutive hyphens, so a numbered stem cannot collide with one.
    return f"{stem}--{serial_number}" if serial_number > 1 else stem


def _is_extractable(prompt: Json) -> bool:
    """Return whether `prompt` is long or multi-line text, and round-trips through `!text`."""
    if type(prompt) is not str:
        return False
    is_long = len(prompt.strip()) > _MAX_INLINE_PROMPT_LENGTH or "\n" in prompt.strip()
    # A lone surrogate stays inline, so that the YAML writer's error names its evaluator.
    return is_long and is_read_unchanged(prompt) and not re.search("[\ud800-\udfff]", prompt)


def _inspect_manifest(path: Path) -> tuple[str, bool]:
    """Return the process identity in `path`, and whether it may include top-level files.

    The manifest is not loaded, since it may need variables or be invalid.
    """
    has_top_level_files = True
    try:
        text = path.read_text(encoding="utf-8-sig")
        has_top_level_files = bool(_TOP_LEVEL_FILE.search(text))
        # Only this section is parsed, since the rest has tags that `safe_load` rejects.
        section = re.search(r"^process:.*(\n[ #].*|\n$)*", text, re.MULTILINE)
        declaration = yaml.safe_load(section[0])["process"] if section else {}
        process = Process(*(str(declaration.get(key, "")) for key in ("name", "folder", "key")))
    except OSError, yaml.YAMLError, AttributeError, TypeError, ValueError:
        process = Process()
    return process.identity, has_top_level_files
