"""The manifest checks that a JSON Schema cannot express: names, references, cron and comments."""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from operator import attrgetter

lazy from cronsim import CronSim, CronSimError

from uip_evalsync.errors import Location, Problem
from uip_evalsync.kinds import KINDS, Kind
from uip_evalsync.manifest.builder import normalize_folder_path
from uip_evalsync.manifest.evaluator_types import CRITERIA, DEFAULT_CRITERIA
from uip_evalsync.manifest.problem_groups import group_problems
from uip_evalsync.model.objects import Desired, Suite
from uip_evalsync.sources.tree import INVALID, Key, Tree
from uip_evalsync.text.names import normalize_name
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import Json, JsonObject

_EQUAL_NAMES_HINT = (
    "spaces around a name do not count, nor does its Unicode normalization, so rename or remove one"
)
_CRON_HINT = "write minute, hour, day of month, month and day of week, in UTC: '0 9 * * MON-FRI'"
_TRUNCATION_MESSAGE = (
    "YAML reads this # as the start of a comment, so the text from it on is not sent"
)
_TRUNCATION_HINT = (
    "quote the whole value if the # is part of it; for a comment, put a space after the #"
)
# Extensions of other cron dialects: n-th weekday, no value, last day and nearest weekday.
_CRON_EXTENSION = r"[#?]|(?<![A-Z])(L|W|LW)(?![A-Z])"
# The config keys that contain free text or expected values, as opposed to settings.
_CONFIG_DATA_KEYS = ("prompt", DEFAULT_CRITERIA, "default_evaluation_criteria")
_CASE_KEYS = [field.name for field in KINDS[Kind.EVALUATION].fields]


class RuleChecker:
    """Checks `suite`, which was built from `root`. Values of a wrong type are skipped."""

    def __init__(self, root: JsonObject, suite: Suite[Desired], tree: Tree) -> None:
        self._root = root
        self._suite = suite
        self._tree = tree
        self._problems: list[Problem] = []
        self._truncations: set[Location | None] = set()
        # A commit or a backup may have names that differ only in their Unicode normalization.
        source, _ = tree.get_position(root)
        self._normalize_name = str if source.is_stored else normalize_name
        evaluators = suite.evaluators or ()
        names = (normalize_name(evaluator.name) for evaluator in evaluators)
        self._evaluator_names = dict.fromkeys(names)
        # If an evaluator failed to load, every reference to it would be reported too.
        self._has_evaluators = suite.evaluators is not None and INVALID not in root["evaluators"]
        self._hints_by_reference = {
            normalize_name(evaluator.renamed_from): f"it is now called {evaluator.name!r}"
            for evaluator in evaluators
            if evaluator.renamed_from
        }

    def find_problems(self) -> list[Problem]:
        """Run every check, and return the problems that they report."""
        root, suite = self._root, self._suite
        self._check_not_blank(root, "tenant")
        self._check_not_blank(root.get("process"), "name")
        self._check_not_blank(root.get("process"), "folder", normalize_folder_path)
        self._check_names(root, suite.evaluators or ())
        self._check_names(root, suite.eval_sets or ())
        for desired in suite.top_level:
            self._collect_truncations(desired.declaration, ("name", "description"))
        for evaluator in suite.evaluators or ():
            self._check_not_blank(evaluator.declaration, "evaluatorTypeId")
            config = evaluator.declaration.get("evaluatorConfig")
            self._collect_truncations(config, _CONFIG_DATA_KEYS)
        for eval_set in suite.eval_sets or ():
            self._check_eval_set(eval_set)
        for location in filter(None, self._truncations):
            self._problems.append(Problem(location, _TRUNCATION_MESSAGE, _TRUNCATION_HINT))
        return self._problems

    def _check_eval_set(self, eval_set: Desired) -> None:
        cases = eval_set.evaluations or ()
        self._check_names(eval_set.declaration, cases)
        refs: Json = eval_set.declaration.get("evaluatorRefs")
        for index in range(len(refs) if type(refs) is list else 0):
            if _is_scalar(refs[index]):
                self._check_reference(refs, index, self._tree.get_text(refs, index))
        defaults = eval_set.declaration.get("defaults")
        for declaration in (defaults, *(case.declaration for case in cases)):
            self._collect_truncations(declaration, _CASE_KEYS)
            if type(declaration) is dict and type(declaration.get(CRITERIA)) is dict:
                self._check_criteria_keys(declaration[CRITERIA])
        for schedule in eval_set.schedules or ():
            cron = schedule.declaration.get("cron")
            if type(cron) is str and (cause := find_cron_error(cron)):
                location = self._tree.locate_path(schedule.declaration, ("cron",))
                message = f"{cron!r} is not a cron expression: {cause}"
                self._problems.append(Problem(location, message, _CRON_HINT))

    def _check_not_blank(
        self, declaration: Json, key: str, trim_text: Callable[[str], str] = str.strip
    ) -> None:
        has_key = type(declaration) is dict and key in declaration
        is_scalar = has_key and _is_scalar(declaration[key])
        if is_scalar and not trim_text(self._tree.get_text(declaration, key)):
            location = self._tree.locate_path(declaration, (key,))
            self._problems.append(Problem(location, f"{key} is empty"))

    def _check_names(self, parent: Json, desired_objects: Iterable[Desired]) -> None:
        first_by_name: dict[str, Desired] = {}
        duplicates = []
        for desired in desired_objects:
            first_desired = first_by_name.setdefault(self._normalize_name(desired.name), desired)
            if not desired.name:
                self._check_not_blank(desired.declaration, "name")
            elif first_desired is not desired:
                duplicates.append(self._describe_duplicate(parent, desired, first_desired))
        # A file that is included twice duplicates every name, each with a different message.
        self._problems += group_problems(duplicates, get_cause=attrgetter("hint"))

    def _describe_duplicate(
        self, parent: Json, desired: Desired, first_desired: Desired
    ) -> Problem:
        tree, kind_spec = self._tree, KINDS[desired.kind]
        declaration, first_declaration = desired.declaration, first_desired.declaration
        location = tree.get_location(declaration, "name")
        first_location = tree.get_location(first_declaration, "name")
        hint = "objects are matched by name, so rename or remove one"
        if declaration is first_declaration:
            location = tree.get_location(parent, kind_spec.key)
            hint = "this list has it twice, by an alias or by includes that overlap"
        elif location == first_location:
            location = tree.get_location(declaration)
            first_location = tree.get_location(first_declaration)
            hint = "both have the name by a << merge, so set a different name on one"
        elif tree.get_text(declaration, "name") != tree.get_text(first_declaration, "name"):
            hint = _EQUAL_NAMES_HINT
        subject = f"the {kind_spec.noun} name {desired.name!r}"
        return Problem(location, f"{subject} is repeated (first at {first_location})", hint)

    def _check_criteria_keys(self, criteria: JsonObject) -> None:
        first_by_name: dict[str, str] = {}
        for key in criteria:
            self._check_reference(criteria, key, key)
            if first_by_name.setdefault(self._normalize_name(key.strip()), key) != key:
                location = self._tree.get_key_location(criteria, key)
                message = f"the criteria name the evaluator {key.strip()!r} twice"
                self._problems.append(Problem(location, message, _EQUAL_NAMES_HINT))

    def _check_reference(self, container: Json, key: Key, reference: str) -> None:
        """Report `reference`, which is at `key` in `container`, unless it names an evaluator."""
        names, hints = self._evaluator_names, self._hints_by_reference
        name = normalize_name(reference.strip())
        if self._has_evaluators and name not in names:
            if name not in hints:
                hints[name] = suggest_closest(name, names, f"the evaluators: {format_list(names)}")
            location = self._tree.get_key_location(container, key)
            self._problems.append(Problem(location, f"there is no evaluator {name!r}", hints[name]))

    def _collect_truncations(self, declaration: Json, keys: Iterable[str]) -> None:
        """Collect each `#` that truncates a value under one of `keys` in `declaration`."""
        if not self._tree.has_truncations or type(declaration) is not dict:
            return
        for key in declaration.keys() & keys:
            scalars = self._tree.walk_scalars(declaration, key)
            self._truncations.update(scalar.truncation for _, scalar in scalars)


def _is_scalar(value: Json) -> bool:
    return value is None or isinstance(value, str | int | float)


def find_cron_error(cron: str) -> str:
    """Return the reason why `cron` is invalid, or "" if it is valid."""
    if len(cron.split()) != 5:
        return f"it needs five fields, and has {len(cron.split())}"
    if extension := re.search(_CRON_EXTENSION, cron.upper()):
        return f"{extension[0]} is not supported"
    try:
        CronSim(cron, datetime.now(UTC))
    except (CronSimError, ValueError) as error:
        return str(error).lower()
    return ""
