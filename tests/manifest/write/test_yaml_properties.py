"""Serialized values round-trip through the loader."""

import json

import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from budget import limit_examples
from fakes.store import FOLDER, PROCESS
from uip_evalsync import api
from uip_evalsync.kinds import Kind
from uip_evalsync.manifest.write.writer import format_manifest
from uip_evalsync.model.objects import Desired, Process, Suite
from uip_evalsync.sources.yaml_quoting import quote_yaml

_SYNTAX_FRAGMENTS = (
    *" \t\n\r\x00\x1b\x7f\x85\xa0\u2028\ufeff\uffff\U0001f600#:-?'\"\\|>!&*%@`,[]{}~=",
    *("\n\n", ": ", " #", "- ", "---", "...", "<<", "<<<<<<< ", "##[", "##vso[", "::", "evalSets:"),
    *("null", "true", "NO", "01", "1e3", "1.10", "-0", "12:30", ".inf", "!var x", "word"),
    "w" * 130,
)
TEXT = st.text() | st.lists(st.sampled_from(_SYNTAX_FRAGMENTS), max_size=6).map("".join)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT,
    lambda children: st.lists(children, max_size=4) | st.dictionaries(TEXT, children, max_size=4),
    max_leaves=12,
)


@limit_examples(60)
@given(value=VALUES, text=TEXT.filter(str.strip))
@example(value="ends in a blank line\n\n", text="\tstarts with a tab\nand goes on")
@example(value={"<<": {"a": 10**30}, "": [-0.0, 1e-320, 1e22]}, text=" 404")
def test_any_value_round_trips(tmp_path, value, text):
    config = {"name": text, "last": value}
    fields = {"name": text, "evaluatorTypeId": "custom", "evaluatorConfig": config}
    case = Desired(Kind.EVALUATION, text, {"name": text, "inputs": {text: value}})
    eval_set = Desired(Kind.EVAL_SET, "S", {"name": "S", "description": text}, evaluations=(case,))
    suite = Suite((Desired(Kind.EVALUATOR, text, fields),), (eval_set,))
    path = tmp_path / "written.yaml"
    path.write_bytes(format_manifest(Process(key=PROCESS, folder_key=FOLDER), suite).encode())

    [manifest] = api.load(path)

    for written_item, loaded_item in zip(suite, manifest.suite, strict=True):
        for name, expected in written_item.fields.items():
            expected_value = expected.strip() if name == "name" else expected
            assert json.dumps(loaded_item.fields[name]) == json.dumps(expected_value)


@limit_examples(60)
@given(text=TEXT, preferred_quote=st.sampled_from(["", "'", '"']))
@example(text="2024", preferred_quote="")
@example(text="a ##[error]b", preferred_quote="'")
def test_quoted_text_round_trips_without_ci_command(text, preferred_quote):
    flow_scalar = quote_yaml(text, preferred_quote=preferred_quote)
    block_scalar = quote_yaml(text, in_flow=False, preferred_quote=preferred_quote)
    assert yaml.load(f"- [{flow_scalar}]\n- {block_scalar}", yaml.CSafeLoader) == [[text], text]
    assert "##[" not in block_scalar and block_scalar.isprintable()
