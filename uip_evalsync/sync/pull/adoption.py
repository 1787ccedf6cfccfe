"""Converts live objects to manifest form: a whole process, or a set's unmanaged cases."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from uip_evalsync.backends.base import Backend
from uip_evalsync.client.session import Session
from uip_evalsync.errors import EvalsyncError, NotFoundError, Refused
from uip_evalsync.kinds import Kind, describe_object
from uip_evalsync.manifest.write.writer import build_declaration
from uip_evalsync.model.objects import Desired, Manifest, Parent, PlanRequest, Process, Suite
from uip_evalsync.sources.limits import MAX_PARSED_VALUES
from uip_evalsync.sync.live.paging import read_collections
from uip_evalsync.sync.live.processes import resolve_process
from uip_evalsync.sync.live.suite import build_live_suite, get_collection, list_top_collections
from uip_evalsync.sync.live.to_manifest import SuiteConverter
from uip_evalsync.sync.plan.make_plan import make_plan
from uip_evalsync.text.names import get_natural_sort_key, normalize_name
from uip_evalsync.text.redaction import find_secrets, format_secret_path, redact_credentials
from uip_evalsync.text.wording import format_count, format_list, suggest_closest, truncate_lines
from uip_evalsync.values import Json

_MAX_LISTED_SECRETS = 200


class PulledProcess(NamedTuple):
    suite: Suite[Desired]
    incomplete_fields: list[str]
    """The fields that the backend could not read, which need a manual check."""
    warnings: list[str]


class PulledFolder(NamedTuple):
    processes: dict[Process, PulledProcess]
    warnings: list[str]


class PulledSet(NamedTuple):
    evaluations: tuple[Desired, ...]
    warnings: list[str]


def check_reads_all_fields(backend: Backend) -> None:
    """Raise Refused if `backend` returns partial objects, known for `uip` only after a read."""
    if not backend.can_read_all_fields:
        raise Refused(
            f"{backend.target.backend} does not show whole objects, "
            "so what is pulled would overwrite the live ones with less",
            "use --backend http",
        )


def pull_process(session: Session, process: Process, allow_secrets: bool) -> PulledProcess:
    """Read every live object of `process` as a suite, sorted by name."""
    key = resolve_process(session, process).key
    collections = [*list_top_collections(key), get_collection(key, Kind.SCHEDULE)]
    rows = read_collections(session, collections)
    set_ids = [row["id"] for row in rows[get_collection(key, Kind.EVAL_SET)]]
    collections = [get_collection(key, Kind.EVALUATION, set_id) for set_id in set_ids]
    rows |= read_collections(session, collections)
    converter = SuiteConverter()
    suite = converter.convert_suite(build_live_suite(session.backend, key, rows))
    _check_no_secrets(() if allow_secrets else suite)
    warnings = [*converter.warnings, *_warn_of_value_limit(suite.top_level)]
    if incomplete_fields := converter.incomplete_fields + _list_redacted_fields(suite):
        warnings.append(
            "some fields could not be pulled: the manifest lists them under `incomplete`, "
            "and is refused until you have filled them in and removed that list"
        )
    suite = Suite(
        _sort_objects_by_name(suite.evaluators or ()), _sort_objects_by_name(suite.eval_sets or ())
    )
    return PulledProcess(suite, incomplete_fields, warnings)


def pull_processes(session: Session, folder: str, allow_secrets: bool) -> PulledFolder:
    """Read each process of the Orchestrator folder `folder` that has evaluators or eval sets."""
    processes = session.call_with_retries(session.backend.list_processes, folder)
    name_counts = Counter(process.name for process in processes)
    pulled_processes: dict[Process, PulledProcess] = {}
    warnings = []
    for process in sorted(processes, key=lambda process: get_natural_sort_key(process.name)):
        try:
            pulled_process = pull_process(session, process, allow_secrets=True)
        except NotFoundError as error:
            # Only agents have evaluation routes. If every process fails, the route is wrong.
            warnings.append(f"{process.name or process.key} was skipped: {error.message}")
            if len(warnings) == len(processes):
                raise
            continue
        keyed_process = Process(key=process.key, folder_key=process.folder_key, label=process.name)
        if pulled_process.suite.top_level:
            has_unique_name = process.name and name_counts[process.name] == 1
            manifest_process = Process(process.name, folder) if has_unique_name else keyed_process
            pulled_processes[manifest_process] = pulled_process
    if not pulled_processes:
        message = f"the folder {folder!r} has {format_count(len(processes), 'process')}"
        hint = "check the folder and the tenant"
        raise NotFoundError(f"{message}, and none with evaluators or eval sets", hint)
    desired_objects = (
        desired_object
        for pulled_process in pulled_processes.values()
        for desired_object in pulled_process.suite
    )
    _check_no_secrets(() if allow_secrets else desired_objects)
    return PulledFolder(pulled_processes, warnings)


def pull_set(session: Session, manifest: Manifest, set_name: str, allow_secrets: bool) -> PulledSet:
    """Read the live evaluations of `set_name` that `manifest` does not declare."""
    evaluators, declared_sets = manifest.suite.evaluators, manifest.suite.eval_sets or ()
    selected_set = _find_set(declared_sets, set_name)
    set_name, cases = selected_set.name, selected_set.evaluations or ()
    # The other sets only take part in pairing. Without prune, undeclared cases are unmanaged.
    eval_sets = {
        desired_object.name: _build_name_only_set(desired_object)
        for desired_object in declared_sets
    }
    eval_sets[set_name] = _build_name_only_set(selected_set)._replace(evaluations=cases)
    suite = Suite(evaluators, tuple(eval_sets.values()))
    request = PlanRequest((replace(manifest, suite=suite, prune=False, exclude=()),))
    [plan] = make_plan(session, request).processes
    check_reads_all_fields(session.backend)
    if any(change.eval_set == Parent(set_name, id=None) for change in plan.changes):
        names = [eval_set.name for eval_set in plan.live.eval_sets or ()]
        hint = suggest_closest(set_name, names, f"its sets: {format_list(names)}")
        raise EvalsyncError(f"the service has no eval set {set_name!r}", hint)
    undeclared_cases = [
        change.live._replace(fields=change.before)
        for change in plan.unmanaged
        if change.kind is Kind.EVALUATION and change.live and change.before
    ]
    converter = SuiteConverter()
    converter.set_evaluator_names({name: name for name in plan.evaluators})
    new_cases = converter.convert_objects(
        undeclared_cases, set_name, used_names=(case.name for case in cases)
    )
    if redacted_fields := _list_redacted_fields(new_cases):
        message = "evalsync never writes its own credential to a file; nothing was written"
        raise Refused(message, "remove it from these evaluations on the service", redacted_fields)
    _check_no_secrets(() if allow_secrets else new_cases)
    warnings = [*converter.warnings, *_warn_of_value_limit((*manifest.suite.top_level, *new_cases))]
    references = {
        name
        for desired_object in new_cases
        for name in desired_object.fields["evaluationCriterias"] or ()
    }
    missing_names = sorted(references - {evaluator.name for evaluator in evaluators or ()})
    if missing_names and evaluators is not None:
        warnings.append(
            f"add the evaluators that their criteria name: {format_list(missing_names)}"
        )
    return PulledSet(new_cases, warnings)


def _check_no_secrets(desired_objects: Iterable[Desired]) -> None:
    """Raise Refused, naming each key, if the fields of `desired_objects` contain secrets."""
    objects_by_key = defaultdict(list)
    for desired_object in desired_objects:
        for path, _ in find_secrets(desired_object.fields):
            objects_by_key[format_secret_path(path)].append(
                describe_object(desired_object.kind, desired_object.name)
            )
    if objects_by_key:
        lines = [
            f"{key}, in {' '.join(truncate_lines(names, 1))}"
            for key, names in objects_by_key.items()
        ]
        raise Refused(
            "the live objects contain what look like secrets; nothing was written",
            "remove them on the service or, if they may be committed, pass --allow-secrets",
            truncate_lines(lines, _MAX_LISTED_SECRETS),
        )


def _list_redacted_fields(desired_objects: Iterable[Desired]) -> list[str]:
    """Describe the fields of `desired_objects` that a file would have with `[redacted]`."""
    descriptions = [
        f"{name} of {describe_object(desired_object.kind, desired_object.name)} "
        "has this run's credential, which is redacted"
        for desired_object in desired_objects
        if _has_credential(desired_object.fields)
        for name, value in desired_object.fields.items()
        if _has_credential(value)
    ]
    return truncate_lines(descriptions)


def _has_credential(value: Json) -> bool:
    text = json.dumps(value)
    return redact_credentials(text) != text


def _warn_of_value_limit(desired_objects: Iterable[Desired]) -> Iterator[str]:
    """Yield a warning if a manifest with `desired_objects` would be too large to load."""
    value_count = _count_values(list(map(build_declaration, desired_objects)))
    if value_count > MAX_PARSED_VALUES:
        yield (
            f"the manifest has about {value_count:,} values, and will not load with more than "
            f"{MAX_PARSED_VALUES:,}: move shared values into a set's `defaults`, or remove sets"
        )


def _count_values(value: Json) -> int:
    members = value.values() if isinstance(value, dict) else value
    return 1 + (sum(map(_count_values, members)) if isinstance(value, dict | list) else 0)


def _build_name_only_set(eval_set: Desired) -> Desired:
    fields = {"name": eval_set.name}
    return eval_set._replace(fields=fields, evaluations=None, schedules=None, prune=None)


def _find_set(declared_sets: Sequence[Desired], set_name: str) -> Desired:
    """Return the set called `set_name`, or an empty one if it is not among `declared_sets`."""
    sets_by_name = {
        normalize_name(declared_set.renamed_from or ""): declared_set
        for declared_set in declared_sets
    }
    sets_by_name |= {
        normalize_name(declared_set.name): declared_set for declared_set in declared_sets
    }
    eval_set = sets_by_name.get(normalize_name(set_name)) if set_name else None
    if eval_set and normalize_name(eval_set.name) != normalize_name(set_name):
        hint = "give --set that name or, if they are two sets, remove its renamedFrom"
        raise EvalsyncError(f"the manifest calls that set {eval_set.name!r}", hint)
    return eval_set or Desired(Kind.EVAL_SET, set_name, {"name": set_name})


def _sort_objects_by_name(desired_objects: Iterable[Desired]) -> tuple[Desired, ...]:
    """Sort `desired_objects` and their cases, since a concurrent apply's order is arbitrary."""
    return tuple(
        desired_object._replace(evaluations=_sort_objects_by_name(desired_object.evaluations))
        if desired_object.evaluations
        else desired_object
        for desired_object in sorted(
            desired_objects, key=lambda desired_object: get_natural_sort_key(desired_object.name)
        )
    )
