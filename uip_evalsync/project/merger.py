"""Matches a Suite with a project's files, and merges its objects into their JSON."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count
from uuid import UUID, uuid5

from uip_evalsync.kinds import Kind
from uip_evalsync.manifest.evaluator_types import (
    CRITERIA,
    EXPECTED_BEHAVIOR,
    EXPECTED_OUTPUT,
    load_evaluator_types,
)
from uip_evalsync.model.objects import Desired, Suite
from uip_evalsync.pairing import start_pairing
from uip_evalsync.project.layout import DIRECTORY_NAMES
from uip_evalsync.project.objects import REF_KEYS, FileObject, Scope, get_ref, get_stem
from uip_evalsync.text.names import UniqueNames, build_slug, normalize_name
from uip_evalsync.values import Json, JsonObject, is_empty, is_json_equal, to_snake_case

# New ids are derived from names, so that exports of one manifest are identical.
_ID_NAMESPACE = UUID("6f1d3c52-8a47-4b0e-9c35-d27e41a9b806")
_MOCKING_KEYS = ("mockingStrategy", "simulations")  # the SDK's, and a Flow project's


def get_effective_criteria(case: JsonObject, refs: Iterable[str]) -> JsonObject:
    """Return the criteria of `case`. Without any, the service scores it by all of `refs`."""
    return case.get(CRITERIA) or dict.fromkeys(refs)


def match_objects(
    declarations: Iterable[Desired], sources: Sequence[FileObject]
) -> dict[str, FileObject]:
    """Map the names of `declarations` to their `sources`, by name and then by `renamedFrom`."""
    names = UniqueNames(source.name for source in sources)
    keys = {source: normalize_key(names.claim_name(source.name)) for source in sources}
    pairing = start_pairing(declarations, sources)
    pairing = pairing.extend_by_key(lambda declaration: normalize_key(declaration.name), keys.get)
    pairing = pairing.extend_by_key(
        lambda declaration: normalize_key(declaration.renamed_from), keys.get
    )
    return {declaration.name: source for declaration, source in pairing.pairs if source}


def normalize_key(name: str | None) -> str | None:
    return name and normalize_name(name.strip())


class ProjectMerger:
    """Merges `suite` into `scope`. `is_prunable` selects the undeclared objects to remove.

    Every declared object has a source: the matching object of `scope`, or else a new one.
    """

    def __init__(
        self,
        suite: Suite[Desired],
        scope: Scope,
        is_prunable: Callable[[FileObject], bool] = lambda source: False,
    ) -> None:
        self.scope = scope
        self._is_prunable = is_prunable
        self.evaluators = self._match_files(Kind.EVALUATOR, suite.evaluators or ())
        self.eval_sets = self._match_files(Kind.EVAL_SET, suite.eval_sets or ())
        eval_sets = suite.eval_sets or ()
        self.cases = {eval_set.name: self._match_cases(eval_set) for eval_set in eval_sets}
        """By set name and case name."""
        self._set_ids = {source.id.lower() for source in scope.eval_sets}
        self._trajectory_judges = {
            evaluator.name
            for evaluator in suite.evaluators or ()
            if (evaluator_type := load_evaluator_types().get(evaluator.fields["evaluatorTypeId"]))
            and evaluator_type.is_trajectory
        }
        # Flow projects refer to evaluators by file name.
        refs = {ref for source in scope.eval_sets for ref in source.refs}
        has_id_refs = not refs.isdisjoint(scope.evaluators_by_id)
        self._has_file_refs = any(map(scope.resolve_ref, refs)) and not has_id_refs

    def list_undeclared_cases(self, set_name: str) -> list[FileObject]:
        """Return the cases that only the file of the set `set_name` has."""
        declared_cases = set(self.cases[set_name].values())
        return [case for case in self.eval_sets[set_name].cases if case not in declared_cases]

    def build_criteria(self, case: Desired, refs: Iterable[str]) -> JsonObject:
        """Return the effective criteria of `case` and `refs` for the SDK, by evaluator name."""
        criteria = dict(get_effective_criteria(case.fields, refs))
        # The SDK gives a trajectory judge the expected behavior only through its criteria.
        if behavior := case.fields["expectedBehavior"]:
            for name in self._trajectory_judges & criteria.keys():
                criteria[name] = criteria[name] or {EXPECTED_BEHAVIOR: behavior}
        return criteria

    def merge_evaluator(self, evaluator: Desired) -> JsonObject:
        """Return the content of the file of `evaluator`."""
        source = self.evaluators[evaluator.name]
        stored_config = source.get_object("evaluatorConfig")
        config = _merge_config(stored_config, evaluator)
        updates = {"version": evaluator.fields["version"], "id": source.values.get("id", source.id)}
        # The SDK prefers the top-level name, which most files omit in favor of the config's.
        if source.is_new or source.has_key("name") or config["name"] != evaluator.name:
            updates["name"] = evaluator.name
        if not source.is_new and source.name == config["name"] and "name" not in stored_config:
            del config["name"]
        if evaluator.fields["description"] != evaluator.name or source.values.get("description"):
            updates["description"] = evaluator.fields["description"]
        updates["evaluatorTypeId"] = evaluator.fields["evaluatorTypeId"]
        updates["evaluatorConfig"] = config
        return _merge_values(source, updates)

    def merge_eval_set(self, eval_set: Desired) -> JsonObject:
        """Return the content of the file of `eval_set`."""
        source = self.eval_sets[eval_set.name]
        updates: JsonObject = {}
        if "id" not in source.values:
            updates["id"] = _derive_id(eval_set.name, self._set_ids)
        updates |= {"name": eval_set.name, "description": eval_set.fields["description"]}
        for key in filter(eval_set.fields.get, ("batchSize", "timeoutMinutes")):
            updates[key] = eval_set.fields[key]
        if (names := eval_set.fields.get("evaluatorRefs")) is None:
            # The set keeps the refs of its file, which may name undeclared evaluators.
            names_by_source = {source: name for name, source in self.evaluators.items()}
            evaluators = {
                names_by_source.get(evaluator, evaluator.id): evaluator
                for evaluator in chain(*map(self.scope.resolve_ref, source.refs))
                if not evaluator.custom_code_key
            }
        else:
            evaluators = {name: self.evaluators[name] for name in names}
            for key in list(filter(source.get_value, REF_KEYS)) or ["evaluatorRefs"]:
                updates[key] = self._merge_refs(source.get_value(key) or [], [*evaluators.values()])
        if eval_set.evaluations is not None:
            updates["evaluations"] = self._merge_cases(eval_set, evaluators)
        return _merge_values(source, updates)

    def _match_files(self, kind: Kind, declarations: Sequence[Desired]) -> dict[str, FileObject]:
        """Return the source of each of `declarations` by name. New ones get unused files."""
        sources = [source for source in self.scope.sources if source.kind is kind]
        matches = match_objects(declarations, sources)
        # A new evaluator's id is its file stem, and some file systems are case-insensitive.
        used_stems = {get_stem(source.path.name) for source in sources}
        used_stems |= {get_stem(source.id) for source in sources}
        for declaration in declarations:
            if declaration.name not in matches:
                stem = _choose_stem(declaration.name, used_stems)
                used_stems.add(stem)
                path = self.scope.directory / DIRECTORY_NAMES[kind] / f"{stem}.json"
                matches[declaration.name] = FileObject(kind, {"version": "1.0"}, path, is_new=True)
        return matches

    def _match_cases(self, eval_set: Desired) -> dict[str, FileObject]:
        source = self.eval_sets[eval_set.name]
        matches = match_objects(eval_set.evaluations or (), source.cases)
        for case in eval_set.evaluations or ():
            if case.name not in matches:
                matches[case.name] = FileObject(case.kind, {}, source.path, is_new=True)
        return matches

    def _merge_cases(self, eval_set: Desired, evaluators: dict[str, FileObject]) -> list[Json]:
        """Return the cases of `eval_set`: the stored ones in file order, then the new ones."""
        contents = {source: source.values for source in self.eval_sets[eval_set.name].cases}
        used_ids = {source.id.lower() for source in contents}
        if eval_set.prune is not False:
            for source in filter(self._is_prunable, self.list_undeclared_cases(eval_set.name)):
                del contents[source]
        sources_by_name = self.evaluators | evaluators
        for case in eval_set.evaluations or ():
            source = self.cases[eval_set.name][case.name]
            if case.fields.get("simulations"):
                # If it stayed in the file without a mocking key, it would call real tools.
                if not any(map(source.get_value, _MOCKING_KEYS)):
                    contents.pop(source, None)
                continue
            criteria = self.build_criteria(case, evaluators)
            criteria_by_source = {sources_by_name[name]: criteria[name] for name in criteria}
            values = merge_case(case, source, self._merge_criteria(source, criteria_by_source))
            if "id" not in values:
                values = {"id": _derive_id(f"{eval_set.name}\n{case.name}", used_ids)} | values
            contents[source] = values
        return list(contents.values())

    def _merge_criteria(self, case: FileObject, criteria: dict[FileObject, Json]) -> JsonObject:
        """Return `criteria` keyed by the refs that `case` already has, or else by id."""
        merged_criteria, missing_criteria = {}, dict(criteria)
        for ref, stored_value in case.get_object(CRITERIA).items():
            for source in self.scope.resolve_ref(ref):
                if source in missing_criteria:
                    value = missing_criteria.pop(source)
                    merged_criteria[ref] = value if value or stored_value else stored_value
                elif self._is_retained_custom_code(source):
                    merged_criteria.setdefault(ref, stored_value)
        return merged_criteria | {source.id: value for source, value in missing_criteria.items()}

    def _merge_refs(self, stored_refs: list[Json], evaluators: list[FileObject]) -> list[Json]:
        """Return refs to `evaluators`, with the order, form and weights of `stored_refs`."""
        retained_refs, linked_sources = [], set()
        for stored_ref in stored_refs:
            sources = self.scope.resolve_ref(get_ref(stored_ref))
            if set(sources) & set(evaluators) or any(map(self._is_retained_custom_code, sources)):
                retained_refs.append(stored_ref)
                linked_sources.update(sources)
        sources = [source for source in evaluators if source not in linked_sources]
        new_refs = (source.path.name if self._has_file_refs else source.id for source in sources)
        # Where two files share an id, one ref covers both.
        return [*retained_refs, *dict.fromkeys(new_refs)]

    def _is_retained_custom_code(self, evaluator: FileObject) -> bool:
        """Return whether `evaluator` is unpruned custom code, which no manifest can declare."""
        return bool(evaluator.custom_code_key) and not self._is_prunable(evaluator)


def merge_case(case: Desired, source: FileObject, criteria: JsonObject) -> JsonObject:
    """Return the values of `source` with the fields of `case`, and with `criteria` by ref."""
    output, behavior = case.fields[EXPECTED_OUTPUT], case.fields["expectedBehavior"]
    updates = {
        "name": case.name,
        "inputs": case.fields["inputs"] or {},
        # The SDK would compare an empty output, which the service treats as none.
        EXPECTED_OUTPUT: None if is_empty(output) else output,
        EXPECTED_BEHAVIOR: behavior,
        CRITERIA: criteria,
    }
    if "expectedBehavior" in source.values:
        updates["expectedBehavior"] = behavior
    return _merge_values(source, updates)


def _merge_config(stored_config: JsonObject, evaluator: Desired) -> JsonObject:
    """Merge `evaluator` into `stored_config`, without undeclared settings: they change scores."""
    config, types = evaluator.fields["evaluatorConfig"], load_evaluator_types()
    if evaluator.fields["evaluatorTypeId"] not in types:
        return dict(config)  # any key may be a setting
    settings = {
        to_snake_case(key) for evaluator_type in types.values() for key in evaluator_type.settings
    }
    keys = [key for key in stored_config if key in config or to_snake_case(key) not in settings]
    return {key: stored_config[key] for key in keys} | dict(config)


def _merge_values(source: FileObject, updates: JsonObject) -> JsonObject:
    """Return the values of `source` with `updates`, in which None or "" removes a key.

    An equal value, such as 1.0 for 1, and a key in snake_case keep their form.
    """
    values = dict(source.values)
    for key, value in updates.items():
        if key not in values and to_snake_case(key) in values:
            key = to_snake_case(key)
        if key not in values or not is_json_equal(values[key], value):
            values[key] = value
            if value in (None, ""):
                del values[key]
    return values


def _choose_stem(name: str, used_stems: set[str]) -> str:
    """Return the slug of `name`, with the lowest suffix that makes it none of `used_stems`."""
    slug = build_slug(name)
    stems = chain([slug], (f"{slug}-{number}" for number in count(2)))
    return next(stem for stem in stems if stem not in used_stems)


def _derive_id(seed: str, used_ids: set[str]) -> str:
    """Derive an id from `seed` that is not in `used_ids`, where a renamed object keeps its own."""
    object_id = str(uuid5(_ID_NAMESPACE, seed))
    return _derive_id(object_id, used_ids) if object_id in used_ids else object_id
