"""Lint rules for the expected value that one evaluator uses in one evaluation."""

import json
import re
from operator import eq, ge, gt, le, lt, ne

from uip_evalsync.manifest.evaluator_types import (
    CRITERIA,
    DEFAULT_CRITERIA,
    EXPECTED_OUTPUT,
    EvaluatorType,
)
from uip_evalsync.manifest.lint.warnings import WarningLog
from uip_evalsync.model.objects import Desired
from uip_evalsync.model.plans import ABSENT, get_value_at
from uip_evalsync.text.wording import format_list
from uip_evalsync.values import Json, JsonObject, KeyPath, to_snake_case

_PATH_SEGMENT = r"([^.\[\]]+)|\[(\d{1,18})\]"
_COMPARISONS = {">": gt, "<": lt, ">=": ge, "<=": le, "=": eq, "==": eq, "!=": ne}


def is_enabled(setting: Json) -> bool:
    """Return whether the SDK reads `setting` as true. It also accepts 1, "yes" and "on"."""
    return str(setting).lower() in ("true", "t", "yes", "y", "on", "1", "1.0")


class CriteriaChecker:
    """Checks evaluations against one evaluator of a built-in type.

    `config` has its valid settings. Its default criteria are the bare value, or ABSENT if invalid.
    """

    def __init__(
        self, name: str, evaluator_type: EvaluatorType, config: JsonObject, log: WarningLog
    ) -> None:
        self.name = name
        self.type = evaluator_type
        self._config = config
        self._log = log
        self._key = evaluator_type.criteria_key
        self._lowercase_classes = {label.lower() for label in config.get("classes") or ()}
        targets = config.get("targetOutputKey", "*")
        targets = [targets] if isinstance(targets, str) else targets
        # "*" is the whole output.
        self._target_paths = {target: _parse_path(target) for target in targets if target != "*"}

    def check_case(self, case: Desired, criteria: JsonObject | None) -> None:
        """Check what UiPath selects for `case`: `criteria`, its expected output, or the default."""
        output = case.fields[EXPECTED_OUTPUT] if self._key == EXPECTED_OUTPUT else {}
        has_output = output != {}
        if criteria and (key := self._check_keys(case, criteria, has_output)):
            if self.type.criteria.is_valid(criteria[key]):
                self._check_value(case, criteria[key], (CRITERIA, self.name, key))
                return
            message = f"{self.name!r} cannot use this {self._key}, so it scores 0, "
            message += "and often the other evaluators do too"
            hint = f"it must be {self.type.criteria}"
            self._add_warning("invalid-criteria", case, (CRITERIA, self.name, key), message, hint)
        elif has_output:
            if type(output) is dict or type(output) is str:
                self._check_output(case, output, (EXPECTED_OUTPUT,))
        elif not criteria and DEFAULT_CRITERIA not in self._config:
            self._check_missing_expectation(case)
        elif not criteria and self._config[DEFAULT_CRITERIA] is not ABSENT:
            self._check_value(case, self._config[DEFAULT_CRITERIA], ())

    def _check_keys(self, case: Desired, criteria: JsonObject, has_output: bool) -> str:
        """Warn of ignored keys in `criteria`. Return the key that a run reads, or ""."""
        # UiPath adds the case's expectedOutput, which then overrides `expected_output`.
        read_key = self._key if self._key in criteria or has_output else to_snake_case(self._key)
        for key in criteria:
            if key != read_key:
                message = f"{self.name!r} ignores the key {key!r}"
                if read_key not in criteria and has_output:
                    message += " and uses the evaluation's expectedOutput instead"
                elif read_key not in criteria:
                    message += " and scores 0"
                path, hint = (CRITERIA, self.name, key), f"it reads only {self._key}"
                self._add_warning("unknown-criteria-key", case, path, message, hint)
        return read_key if read_key in criteria else ""

    def _check_missing_expectation(self, case: Desired) -> None:
        declared_output = case.declaration.get(EXPECTED_OUTPUT, case.defaults.get(EXPECTED_OUTPUT))
        if self.type.counts_values and declared_output == {}:
            self._warn_constant_score(case, (EXPECTED_OUTPUT,))
            return
        # Without a map, the service probably passes expectedBehavior to a trajectory judge.
        has_behavior = self.type.is_trajectory and case.fields["expectedBehavior"]
        if has_behavior and not case.fields[CRITERIA]:
            return
        hint = f"add {self._key} under {CRITERIA}, or give the evaluator {DEFAULT_CRITERIA}"
        if self._key == EXPECTED_OUTPUT:
            hint = f"add {EXPECTED_OUTPUT}, or give the evaluator {DEFAULT_CRITERIA}"
        elif has_behavior:
            hint = f"a null entry hides expectedBehavior from it: write {{{self._key}: ...}}"
        message = f"{self.name!r} has nothing to compare with, so it scores 0"
        self._add_warning("nothing-to-compare", case, (CRITERIA, self.name), message, hint)

    def _check_value(self, case: Desired, value: Json, path: KeyPath) -> None:
        """Check the expected `value` at `path`. An empty `path` means the evaluator's default."""
        match self._key:
            case "expectedOutput":
                self._check_output(case, value, path)
            case "searchText" if not value:
                self._warn_constant_score(case, path)
            case "toolCalls" if not is_enabled(self._config.get("subset")):
                if names := [call["name"] for call in value if not call["args"]]:
                    tools = format_list(names)
                    message = f"args is empty for {tools}, so {self.name!r} accepts any"
                    hint = "write the expected arguments, or set subset: true to accept any"
                    self._add_warning("unchecked-arguments", case, path, message, hint)
            case "toolCallsCount" if value and all(_allows_zero(*rule) for rule in value.values()):
                message = f"{self._describe_origin(path)} allows no calls of {format_list(value)}, "
                message += f"but {self.name!r} scores 0 if the agent calls no tool at all"
                hint = "to expect no tool call, write toolCallsCount: {}; "
                hint += "or also count a required tool"
                self._add_warning("zero-tool-calls", case, path, message, hint)
            case "expectedClass" if self._lowercase_classes:
                if value.lower() not in self._lowercase_classes:
                    origin, classes = self._describe_origin(path), self._config["classes"]
                    message = f"{origin} is no class of {self.name!r}, so it scores 0"
                    hint = f"change {value!r:.60} to one of {format_list(classes)}, "
                    hint += "or add it to classes"
                    self._add_warning("invalid-criteria", case, path, message, hint)

    def _check_output(self, case: Desired, output: Json, path: KeyPath) -> None:
        selected_values = []
        for target, target_path in self._target_paths.items():
            selected_values.append(_select_target(output, target_path))
            if selected_values[-1] is ABSENT:
                message = f"the targetOutputKey {target!r} of {self.name!r} is not in "
                message += f"{self._describe_origin(path)}, so it scores 0"
                hint = "write the expected output whole, with the value under that key"
                self._add_warning("missing-target-key", case, path, message, hint)
                return
        if self.type.counts_values and not _has_values(selected_values or output):
            self._warn_constant_score(case, path)

    def _warn_constant_score(self, case: Desired, path: KeyPath) -> None:
        verdict = "fails" if is_enabled(self._config.get("negated")) else "passes"
        message = f"{self._describe_origin(path)} is empty, so {self.name!r} always {verdict}"
        self._add_warning("always-passes", case, path, message, "write the expected value")

    def _add_warning(
        self, code: str, case: Desired, path: KeyPath, message: str, hint: str
    ) -> None:
        self._log.add_warning(code, case, path, message, hint, evaluator=self.name)

    def _describe_origin(self, path: KeyPath) -> str:
        return self._key if path else f"the default {self._key}"


def _parse_path(text: str) -> KeyPath:
    """Parse a `targetOutputKey` `text`, such as `items[0].name`."""
    return tuple(key or int(index) for key, index in re.findall(_PATH_SEGMENT, text))


def _allows_zero(comparison: str = "", count: Json = None, *_: Json) -> bool:
    try:
        return bool(_COMPARISONS[comparison](0, float(count)))
    except KeyError, TypeError, ValueError, OverflowError:
        return False


def _select_target(value: Json, path: KeyPath) -> Json:
    """Return the part of the expected output `value` that UiPath selects by `path`, or ABSENT."""
    if type(value) is str:
        try:
            value = json.loads(value)
        except ValueError, RecursionError:
            return ABSENT
    return get_value_at(value, path) if path else ABSENT


def _has_values(value: Json) -> bool:
    """Return whether `value` contains anything except empty mappings and lists."""
    pending_values = [value]  # JSON in a string may nest deeper than the recursion limit
    while pending_values:
        value = pending_values.pop()
        if type(value) not in (dict, list):
            return True
        pending_values += value.values() if type(value) is dict else value
    return False
