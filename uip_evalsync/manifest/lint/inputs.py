"""Lint rules for the data of a set's evaluations: contradictions, key typos and unquoted ids."""

import re
from collections.abc import Hashable, Sequence
from itertools import combinations, product

from uip_evalsync.manifest.defaults import find_declaration
from uip_evalsync.manifest.evaluator_types import CRITERIA, EXPECTED_OUTPUT
from uip_evalsync.manifest.lint.warnings import WarningLog, is_code_ignored
from uip_evalsync.model.objects import Desired
from uip_evalsync.sources.scalars import is_id_like_number
from uip_evalsync.values import (
    Json,
    KeyPath,
    fold_key,
    freeze_value,
    group_by,
    is_empty,
    is_json_equal,
)
lazy from uip_evalsync.sources.tables import Table

# With one letter changed, a shorter key is usually another word, and a longer one is data.
_KEY_LENGTHS = range(4, 65)


def check_sheet_rules(cases: Sequence[Desired], log: WarningLog) -> None:
    """Warn of `cases` that a workbook's filter or conditional format may hide or strike out."""
    hint = "the case is sent; clear or simplify the rule, or exclude the row with `where`"
    for case in cases:
        source, offset = log.tree.get_position(case.declaration)
        if not isinstance(source, Table):
            continue
        if message := source.rows.warnings.get(source.get_row(offset).number):
            log.add_warning("unevaluated-sheet-rule", case, (), message, hint)


def check_id_like_numbers(cases: Sequence[Desired], log: WarningLog) -> None:
    """Warn of each float in the payloads of `cases` that is written like an id: `1234e56`."""
    hint = "quote it to send it as text; for a number, give the exponent a sign, as in 12e+34"
    for case, field in product(cases, ("inputs", EXPECTED_OUTPUT, CRITERIA, "simulations")):
        for declaration in (case.declaration, case.defaults):
            for path, scalar in (
                log.tree.walk_scalars(declaration, field) if field in declaration else ()
            ):
                is_id = type(scalar.value) is float and is_id_like_number(scalar.literal)
                if is_id and find_declaration(case, path, log.tree) is declaration:
                    message = ".".join(map(str, path))
                    message += " looks like an id, but is sent as a floating-point number"
                    log.add_warning("id-like-number", case, path, message, hint)


def check_contradictions(cases: Sequence[Desired], log: WarningLog) -> None:
    """Warn of `cases` that have equal inputs and simulations, but different expectations."""
    # Most cases differ in a text input, which is much faster to hash than all of the inputs.
    for similar_cases in group_by(cases, _hash_text_inputs).values():
        if len(similar_cases) > 1:
            for duplicates in group_by(similar_cases, _freeze_inputs).values():
                if len(duplicates) > 1 and duplicates[0].fields["inputs"]:
                    _check_duplicates(duplicates, log)


def _hash_text_inputs(case: Desired) -> int:
    inputs = case.fields["inputs"]
    return sum([hash(value) if type(value) is str else 1 for value in inputs.values()])


def _freeze_inputs(case: Desired) -> Hashable:
    # Different simulations give the agent different tool results.
    return freeze_value([case.fields["inputs"], case.fields.get("simulations") or None])


def _check_duplicates(duplicates: list[Desired], log: WarningLog) -> None:
    """Warn of each of `duplicates` whose expectations differ from an earlier one's."""
    first_by_path: dict[KeyPath, tuple[Desired, Json]] = {}
    for case in duplicates:
        if is_code_ignored(case, "contradictory-cases"):
            continue
        criteria = case.fields[CRITERIA] or {}
        expectations: dict[KeyPath, Json] = {
            (field,): case.fields[field] for field in (EXPECTED_OUTPUT, "expectedBehavior")
        }
        expectations |= {(CRITERIA, name): expectation for name, expectation in criteria.items()}
        for path, value in expectations.items():
            if is_empty(value):
                continue
            first_case, first_value = first_by_path.setdefault(path, (case, value))
            if not is_json_equal(value, first_value):
                message = "an earlier evaluation has the same inputs, but other expectations"
                dotted_path = ".".join(map(str, path))
                hint = f"{case.name!r} and {first_case.name!r} differ in {dotted_path}: "
                hint += "correct or merge them, or add the input that distinguishes them"
                log.add_warning("contradictory-cases", case, path, message, hint)
                break


def check_input_keys(cases: Sequence[Desired], log: WarningLog) -> None:
    """Warn of input keys that are probably typos of a more frequent key in `cases`."""
    cases_by_key: dict[str, list[Desired]] = {}
    for case in cases:
        for key in case.fields["inputs"]:
            cases_by_key.setdefault(key, []).append(case)
    # Indexing keys by their variants avoids comparing every pair of keys.
    key_by_variant: dict[Hashable, str] = {}
    for key, key_cases in sorted(cases_by_key.items(), key=lambda pair: -len(pair[1])):
        matches = [key_by_variant.setdefault(variant, key) for variant in _list_key_variants(key)]
        for base_key in dict.fromkeys(matches):
            key_count, base_count = len(key_cases), len(cases_by_key[base_key])
            is_rare = base_count >= 2 * key_count or base_count + key_count == len(cases)
            # A key is not a typo if it comes from `defaults`, or a case also declares `base_key`.
            all_inputs = (case.declaration.get("inputs") or {} for case in key_cases)
            if is_rare and all(key in inputs and base_key not in inputs for inputs in all_inputs):
                message = f"the input {key!r} is spelled {base_key!r} "
                message += "in the set's other evaluations"
                hint = f"did you mean {base_key!r}?"
                for case in key_cases:
                    log.add_warning("odd-input-key", case, ("inputs", key), message, hint)
                break


def _list_key_variants(key: str) -> list[Hashable]:
    """Return the variants of `key`. Keys share one if they differ by one letter and no digit."""
    folded_key = fold_key("".join(key.split()))
    variants = [folded_key]
    if len(folded_key) in _KEY_LENGTHS:
        variants += map("".join, combinations(folded_key, len(folded_key) - 1))
    numbers = tuple(re.findall(r"\d+", key))
    return [(variant, numbers) for variant in variants]
