"""The evaluators, sets and cases in a project's JSON files, and the refs between them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path, PureWindowsPath

from uip_evalsync.errors import Location, ManifestError
from uip_evalsync.kinds import Kind
from uip_evalsync.manifest.evaluator_types import CRITERIA, EXPECTED_BEHAVIOR
from uip_evalsync.project.layout import ProjectFile
from uip_evalsync.sources.json_parser import parse_json
from uip_evalsync.sources.source import Source, read_source
from uip_evalsync.sources.tree import Tree
from uip_evalsync.text.names import normalize_name
from uip_evalsync.values import Json, JsonObject, fold_key, group_by, is_empty

REF_KEYS = ("evaluatorConfigs", "evaluatorRefs")  # the first non-empty one applies
METADATA_KEYS = (
    *("$schema", "schemaVersion", "version", "id", "evalSetId"),
    *("fileName", "source", "createdAt", "updatedAt"),
)
# The expected type of each key. Any scalar counts as `str`.
_FIELD_TYPES: dict[Kind, dict[str, type]] = {
    Kind.EVALUATOR: {"description": str, "evaluatorTypeId": str, "evaluatorConfig": dict},
    Kind.EVAL_SET: {"description": str, "evaluations": list} | dict.fromkeys(REF_KEYS, list),
    Kind.EVALUATION: {"inputs": dict, CRITERIA: dict, EXPECTED_BEHAVIOR: str},
}
_TYPE_NAMES: dict[type, str] = {str: "text", dict: "an object", list: "a list"}
# The nesting depth of these objects in a manifest, which counts toward its depth limit.
_DEPTH_IN_MANIFEST = 2


@dataclass(eq=False)
class FileObject:
    """One JSON object. Keys also match in snake_case, as in UiPath's SDK."""

    kind: Kind
    values: JsonObject
    path: Path
    tree: Tree = field(default_factory=Tree)
    non_object_location: Location | None = None
    """Set if the file has another JSON type here. `values` is then empty."""
    is_new: bool = False
    """Whether an export would create it."""

    @cached_property
    def id(self) -> str:
        return str(self.get_value("id") or self.path.stem)

    @cached_property
    def name(self) -> str:
        """Its `name`, or else that in `evaluatorConfig`, its `id`, or the stem of its file."""
        if (name := self.get_text("name")).strip():
            return name
        config = self.get_object("evaluatorConfig")
        config_name = self.tree.get_text(config, "name") if "name" in config else ""
        return next(filter(str.strip, (config_name, self.get_text("id"))), self.path.stem)

    @cached_property
    def is_legacy(self) -> bool:
        """Whether this evaluator or set has the legacy format, by the test of UiPath's SDK."""
        return is_empty(self.get_value("version"))

    @property
    def custom_code_key(self) -> str | None:
        """The key by which this evaluator refers to code in the project, if any."""
        for key in ("evaluatorSchema", "evaluatorTypeId"):
            if self.get_text(key).strip().lower().startswith("file:"):
                return key
        return None

    @property
    def ref_key(self) -> str:
        return next(filter(self.get_value, REF_KEYS), "evaluatorRefs")

    @cached_property
    def refs(self) -> list[str]:
        """The ids or file names of the evaluators of this set."""
        return list(dict.fromkeys(map(get_ref, self.get_value(self.ref_key) or ())))

    @cached_property
    def cases(self) -> list[FileObject]:
        """The evaluations of this set, in file order."""
        evaluations = self.get_value("evaluations") if self.kind is Kind.EVAL_SET else None
        cases = []
        for index, evaluation in enumerate(evaluations or ()):
            location = (
                None if type(evaluation) is dict else self.tree.get_location(evaluations, index)
            )
            values = {} if location else evaluation
            cases.append(FileObject(Kind.EVALUATION, values, self.path, self.tree, location))
        return cases

    @cached_property
    def resolve_key(self) -> Callable[[str], str]:
        """A function that returns the form of a key that `values` has, or else the key."""
        return _build_key_resolver(tuple(self.values))

    def has_key(self, key: str) -> bool:
        return self.resolve_key(key) in self.values

    def get_value(self, key: str) -> Json:
        return self.values.get(self.resolve_key(key))

    def get_object(self, key: str) -> JsonObject:
        return value if type(value := self.get_value(key)) is dict else {}

    def get_text(self, key: str) -> str:
        """Return the scalar under `key` as the file has it, such as "1.10", or else ""."""
        key = self.resolve_key(key)
        return "" if self.values.get(key) is None else self.tree.get_text(self.values, key)

    def list_other_keys(self, keys: Iterable[str]) -> list[str]:
        """Return the keys that are not among `keys`, unless their values are empty or false."""
        excluded_keys = set(map(self.resolve_key, keys))
        return [
            key
            for key, value in self.values.items()
            if key not in excluded_keys and value is not False and not is_empty(value)
        ]

    def locate_key(self, key: str) -> Location:
        """Return the location of `key`, or of this object if `key` is absent."""
        actual_key = self.resolve_key(key) if self.has_key(key) else None
        return self.non_object_location or self.tree.get_location(self.values, actual_key)

    def find_type_error(self) -> tuple[str, str] | None:
        """Return the key and the description of the first value that has the wrong JSON type."""
        if self.non_object_location:
            return "", "it is not a JSON object"
        for key, expected_type in {"name": str, **_FIELD_TYPES[self.kind]}.items():
            value = self.get_value(key)
            actual_type = type(value) if type(value) in _TYPE_NAMES else str
            if actual_type is not expected_type and not is_empty(value):
                return key, f"{key} is not {_TYPE_NAMES[expected_type]}"
        return None


class Scope:
    """The evaluators and sets under one `directory`. Refs resolve only within it."""

    def __init__(self, directory: Path, sources: list[FileObject]) -> None:
        self.directory = directory
        self.sources = sources
        self.evaluators = [source for source in sources if source.kind is Kind.EVALUATOR]
        self.eval_sets = [source for source in sources if source.kind is Kind.EVAL_SET]
        self.is_legacy = all(source.is_legacy for source in sources)
        self.evaluators_by_id = group_by(self.evaluators, lambda source: source.id)
        file_names = [(source.get_text("fileName"), source) for source in self.evaluators]
        file_names += [(source.path.name, source) for source in self.evaluators]
        self._evaluators_by_stem = {get_stem(name): [source] for name, source in file_names if name}

    def resolve_ref(self, ref: str) -> list[FileObject]:
        """Return the evaluators whose id is `ref` or, as in Flow projects, whose file name is.

        If several files share an id, UiPath scores with all of them.
        """
        return self.evaluators_by_id.get(ref) or self._evaluators_by_stem.get(get_stem(ref), [])


def read_scopes(files: Iterable[ProjectFile]) -> list[Scope]:
    """Parse `files`. Raise ManifestError with the problems of all of them."""
    tree = Tree()
    sources: dict[Path, list[FileObject]] = {}
    for path, kind, scope in files:
        with tree.collect_problems(Source(str(path), "")):
            values = parse_json(read_source(path, str(path)), tree, _DEPTH_IN_MANIFEST)
            location = None if type(values) is dict else Location(str(path))
            source = FileObject(kind, {} if location else values, path, tree, location)
            sources.setdefault(scope, []).append(source)
    if tree.problems:
        raise ManifestError(*tree.problems)
    return [Scope(directory, scope_sources) for directory, scope_sources in sources.items()]


@lru_cache(maxsize=256)
def _build_key_resolver(keys: tuple[str, ...]) -> Callable[[str], str]:
    """Return `FileObject.resolve_key` for `keys`. Cached, since most cases have the same keys."""
    keys_by_folded_key = {fold_key(key): key for key in keys}

    @cache
    def resolve_key(key: str) -> str:
        return key if key in keys else keys_by_folded_key.get(fold_key(key), key)

    return resolve_key


def get_ref(stored_ref: Json) -> str:
    """Return the ref in `stored_ref`, which is a ref or a `{ref, weight}`."""
    return str(stored_ref.get("ref", stored_ref) if type(stored_ref) is dict else stored_ref)


def get_stem(file_name: str) -> str:
    """Return the lowercase stem of `file_name`, equal for every form of a Flow project's ref."""
    return normalize_name(PureWindowsPath(file_name).name).lower().removesuffix(".json")
