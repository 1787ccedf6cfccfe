"""Lint rules for one evaluator: its type, version, config keys, model and prompt."""

import re

from uip_evalsync.manifest.evaluator_types import (
    DEFAULT_CRITERIA,
    SAME_AS_AGENT,
    EvaluatorType,
    load_evaluator_types,
)
from uip_evalsync.manifest.lint.criteria import CriteriaChecker, is_enabled
from uip_evalsync.manifest.lint.warnings import WarningLog, suggest_choice
from uip_evalsync.model.objects import Desired
from uip_evalsync.model.plans import ABSENT
from uip_evalsync.text.redaction import hide_secrets
from uip_evalsync.text.wording import suggest_closest
from uip_evalsync.values import Json, JsonObject, fold_key, to_snake_case

_ABORT_CLAUSE = "so the whole run aborts"
# Matches only a name between braces, since prompts also contain JSON, such as {{"score": 1}}.
_PLACEHOLDER = r"\{\{?([\w\s.$-]{1,80})\}\}?"


def check_evaluator(evaluator: Desired, log: WarningLog) -> CriteriaChecker | None:
    """Check `evaluator`. Return the checker for its criteria, or None if its type is unknown."""
    if (version := evaluator.fields["version"]) != "1.0":
        message = f"version {version!r} is not one that UiPath reads, {_ABORT_CLAUSE}"
        hint = 'write "1.0", or omit it'
        log.add_warning("unsupported-version", evaluator, ("version",), message, hint)
    type_id, types = evaluator.fields["evaluatorTypeId"], load_evaluator_types()
    if type_id not in types:
        message = (
            f"{type_id!r} is not a built-in type; unless the service supports it, the run aborts"
        )
        default_hint = "if the type exists, add `ignoreWarnings: [unknown-type]`"
        hint = suggest_closest(type_id, types, default_hint)
        log.add_warning("unknown-type", evaluator, ("evaluatorTypeId",), message, hint)
        return None
    config = _ConfigChecker(evaluator, types[type_id], log).check_config()
    return CriteriaChecker(evaluator.name, types[type_id], config, log)


def _find_key_variant(key: str, mapping: JsonObject) -> str:
    """Return the variant of `key` that UiPath reads in `mapping`: camel case, else snake case."""
    return to_snake_case(key) if key not in mapping and to_snake_case(key) in mapping else key


class _ConfigChecker:
    """Checks the `evaluatorConfig` of `evaluator` against `evaluator_type`."""

    def __init__(self, evaluator: Desired, evaluator_type: EvaluatorType, log: WarningLog) -> None:
        self._evaluator = evaluator
        self._type = evaluator_type
        self._log = log
        self._config: JsonObject = evaluator.fields["evaluatorConfig"]

    def check_config(self) -> JsonObject:
        """Check the config, and return its valid settings by their camel case keys."""
        values = self._read_settings()
        default_criteria = values.pop(DEFAULT_CRITERIA, None)
        valid_values = {key: values[key] for key in values if self._validate_setting(key, values)}
        dependency_keys = [self._type.settings[key].needed_key for key in values if values[key]]
        for key in filter(None, (*self._type.required_keys, *dependency_keys)):
            if values.get(key) in (None, "", []):
                message = f"its config has no {key}, so a run aborts or scores 0"
                hint = f"add {key} to evaluatorConfig: {self._type.settings[key]}"
                self._add_warning("missing-config", key, message, hint)
        if values.get("aggregators"):
            self._check_aggregators(valid_values)
        if self._type.is_judge:
            self._check_model(str(values.get("model") or "").strip())
            self._check_prompt(valid_values.get("prompt", ""))
        if values.get("targetOutputKey") == []:
            message = "targetOutputKey [] selects nothing, so the output never changes the score"
            hint = 'list paths, or write "*"'
            self._add_warning("always-passes", "targetOutputKey", message, hint)
        if default_criteria is not None:
            valid_values[DEFAULT_CRITERIA] = self._read_default(default_criteria)
        return valid_values

    def _read_settings(self) -> JsonObject:
        """Return the settings that the type has, by their camel case keys. Warn of the others."""
        settings = {_find_key_variant(key, self._config): key for key in self._type.settings}
        for key in self._config:
            if key not in settings:
                hint = suggest_choice(key, tuple(self._type.settings))
                if key == "ignoreCase" and "caseSensitive" in self._type.settings:
                    hint = "case is ignored unless you set caseSensitive: true"
                self._add_warning("unknown-config-key", key, f"a run ignores the key {key!r}", hint)
        return {settings[key]: value for key, value in self._config.items() if key in settings}

    def _validate_setting(self, key: str, values: JsonObject) -> bool:
        setting = self._type.settings[key]
        if not (is_valid := setting.is_valid(values[key])):
            message = f"{key} cannot be {hide_secrets(values[key])!r:.60}, {_ABORT_CLAUSE}"
            self._add_warning("invalid-config", key, message, f"it must be {setting}")
        return is_valid

    def _check_aggregators(self, values: JsonObject) -> None:
        for key in ("caseSensitive", "negated", "lineByLineEvaluator"):
            if is_enabled(values.get(key)):
                message = f"aggregators cannot be combined with {key}, {_ABORT_CLAUSE}"
                hint = "move the aggregators to a separate evaluator"
                self._add_warning("invalid-config", key, message, hint)
        classes = values.get("classes") or []
        usable_labels = {label.lower() for label in classes if label and label == label.strip()}
        if len(usable_labels) < len(classes):
            message = f"aggregators cannot use these classes, {_ABORT_CLAUSE}"
            hint = "remove blank labels, surrounding spaces, and duplicates in any letter case"
            self._add_warning("invalid-config", "classes", message, hint)

    def _check_model(self, model: str) -> None:
        if model.lower() in ("", SAME_AS_AGENT):
            cause = f"the model {model!r} exists only in an agent project" if model else "no model"
            message = f"{cause}, so the judge fails in every run"
            hint = "name a model in evaluatorConfig.model"
            self._add_warning("judge-model", "model", message, hint)

    def _check_prompt(self, prompt: str) -> None:
        placeholders = tuple("{{" + name + "}}" for name in self._type.placeholders)
        all_types = load_evaluator_types().values()
        all_names = {*map(fold_key, evaluator_type.placeholders) for evaluator_type in all_types}
        for match in re.finditer(_PLACEHOLDER, prompt):
            text, name = match[0], match[1]
            is_placeholder = text == "{{" + name + "}}" or fold_key(name.strip()) in all_names
            if is_placeholder and text not in placeholders:
                message = (
                    f"this type does not fill in {text!r}, so it is sent to the model unchanged"
                )
                hint = suggest_choice(text, placeholders)
                self._add_warning("unknown-placeholder", "prompt", message, hint)

    def _read_default(self, criteria: Json) -> Json:
        """Return the expected value in the default `criteria`, or ABSENT if it is invalid."""
        key, setting = self._type.criteria_key, self._type.criteria
        criteria = criteria if type(criteria) is dict else {}
        variant = _find_key_variant(key, criteria)
        for other_key in criteria.keys() - {variant}:
            message = f"a run ignores the key {other_key!r} in {DEFAULT_CRITERIA}"
            hint = f"this type reads only {key}"
            self._add_warning("unknown-criteria-key", DEFAULT_CRITERIA, message, hint)
        if variant in criteria and setting.is_valid(criteria[variant]):
            return criteria[variant]
        message = f"{DEFAULT_CRITERIA} has no usable {key}, so a run aborts or scores 0"
        self._add_warning("invalid-criteria", DEFAULT_CRITERIA, message, f"{key} must be {setting}")
        return ABSENT

    def _add_warning(self, code: str, key: str, message: str, hint: str) -> None:
        path = "evaluatorConfig", _find_key_variant(key, self._config)
        self._log.add_warning(code, self._evaluator, path, message, hint)
