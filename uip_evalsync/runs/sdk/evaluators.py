"""The evaluators of a run: those of the manifest, and the project's custom Python ones."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.files import is_regular_file
from uip_evalsync.model.objects import Desired, Suite
from uip_evalsync.project.merger import ProjectMerger
from uip_evalsync.project.objects import FileObject
from uip_evalsync.text.names import UniqueNames, build_slug
from uip_evalsync.values import JsonObject

_CODE_REFERENCE = re.compile("file://(.*):(.*)")
_REDUCER = re.compile(rb"def reduce_scores\b|class \w+\(\s*\w+ClassificationEvaluator\b")


class SdkEvaluator(NamedTuple):
    """An evaluator in the form that is written for `uipath eval`."""

    name: str
    content: JsonObject
    """Its file, with an id that is unique in the run."""
    fields: JsonObject
    """Its definition, from which a change of the evaluator is detected."""
    has_reducer: bool = False
    """Its custom code scores a set by `reduce_scores`, whose result the SDK does not write."""

    @property
    def is_custom(self) -> bool:
        return bool(self.content.get("evaluatorSchema"))

    @property
    def has_classes(self) -> bool:
        config = self.fields["evaluatorConfig"]
        return not {"classes", "positiveClass", "positive_class"}.isdisjoint(config)


def build_evaluators(
    suite: Suite[Desired], merger: ProjectMerger, project: Path
) -> dict[FileObject, SdkEvaluator]:
    """Return the evaluators of `suite` and the custom ones of `project`, by their source."""
    definitions = {}
    for evaluator in suite.evaluators or ():
        content = merger.merge_evaluator(evaluator)
        definitions[merger.evaluators[evaluator.name]] = evaluator.name, content, evaluator.fields
    names = UniqueNames((), used_names=merger.evaluators)
    for source in merger.scope.evaluators:
        if source.custom_code_key and source not in definitions:
            fields: JsonObject = {
                "evaluatorTypeId": str(source.get_value("evaluatorSchema")),
                "evaluatorConfig": source.get_object("evaluatorConfig"),
            }
            definitions[source] = names.claim_name(source.name), source.values, fields
    evaluators = {}
    for index, (source, (name, content, fields)) in enumerate(definitions.items()):
        content = content | {"id": f"{build_slug(name)}-{index}", "name": name}
        directories = (project, source.path.parent, source.path.parent / "custom")
        evaluators[source] = _resolve_code(SdkEvaluator(name, content, fields), directories)
    return evaluators


def _resolve_code(evaluator: SdkEvaluator, directories: Iterable[Path]) -> SdkEvaluator:
    """Return `evaluator` with the hash and the path of its code, if one of `directories` has it.

    An absolute path gives both sides the same code.
    """
    name, content, fields, _ = evaluator
    if not (match := _CODE_REFERENCE.fullmatch(str(content.get("evaluatorSchema")))):
        return evaluator
    file_name, class_name = match.groups()
    for path in filter(is_regular_file, (directory / file_name for directory in directories)):
        code = path.read_bytes().replace(b"\r\n", b"\n")
        config = fields["evaluatorConfig"] | {"code": hashlib.sha256(code).hexdigest()}
        content = content | {"evaluatorSchema": f"file://{path.resolve()}:{class_name}"}
        fields = fields | {"evaluatorConfig": config}
        return SdkEvaluator(name, content, fields, has_reducer=bool(_REDUCER.search(code)))
    return evaluator
