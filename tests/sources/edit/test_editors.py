"""Edits of YAML and JSON write the new value in the old style, and change no other byte."""

import json
import tempfile
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budget import limit_examples
from layouts import YamlGenerator, generate_mapping, mutate_value
from uip_evalsync.sources.edit.overlay import Overlay
from uip_evalsync.sources.edit.usage_index import ParsedManifest
from uip_evalsync.sources.edit.value_edits import diff_values
from uip_evalsync.sources.edit.writer import UnwritableError, write_edits
from uip_evalsync.sources.includes import ManifestAssembler
from uip_evalsync.sources.sandbox import Sandbox


def parse_manifest(directory, overlay):
    assembler = ManifestAssembler(Sandbox(directory, overlay))
    root = assembler.load_manifest(directory / "root.yaml")
    assert assembler.tree.problems == [], overlay.edited_files
    return ParsedManifest(assembler.tree, root)


def edit_text(directory, text, transform, file_name="f.yaml"):
    """Edit `text` to `transform` of its value. Return the result, or None after a refusal."""
    (directory / "root.yaml").write_text(f"it: !include {file_name}")
    (directory / file_name).write_bytes(text.encode())
    overlay = Overlay({})
    manifest = parse_manifest(directory, overlay)
    expected_root = {"it": transform(json.loads(json.dumps(manifest.root["it"])))}
    for _ in range(20):
        if not (edits := list(diff_values((), manifest.root, expected_root))):
            return overlay.read_bytes(directory / file_name).decode()
        try:
            write_edits({manifest: edits}, overlay)
        except UnwritableError as error:
            assert "would have to move" in error.refusals[None].message
            return None
        manifest = parse_manifest(directory, overlay)
    raise AssertionError(overlay.edited_files)


@pytest.mark.parametrize(
    ("old_text", "value", "expected_text"),
    [
        ("a: x  # c\n", {"a": "no"}, 'a: "no"  # c\n'),
        ("a: 'x'\n", {"a": "it's"}, "a: 'it''s'\n"),
        ('a: "x"\n', {"a": "y\nz 😀"}, 'a: "y\\nz 😀"\n'),
        ("a: x  # c\nb: 1\n", {"a": "y\nz", "b": 1}, "a: |-  # c\n  y\n  z\nb: 1\n"),
        ("a: x\n", {"a": " y\xa0!\nz"}, "a: |2-\n   y\xa0!\n  z\n"),
        ("a: x\n    # c\n", {"a": "y\nz"}, 'a: "y\\nz"\n    # c\n'),
        ("a: | # c\n    x\n\nb: 1\n", {"a": "y\n", "b": 1}, "a: | # c\n    y\n\nb: 1\n"),
        ("a: >-\n  one two three four five\n  six\n", {"a": "1 two three four five six seven\n"},
         "a: >\n  1 two three four five\n  six seven\n"),
        ("a: | # c\n    x\n\nb: 1\n", {"a": "x", "b": 1}, "a: |- # c\n    x\n\nb: 1\n"),
        ("a: |\n    x\n\nb: 1\n", {"a": "x\n\n", "b": 1}, "a: |+\n    x\n\nb: 1\n"),
        ("a: |+\n    x\n\n\nb: 1\n", {"a": "x\n", "b": 1}, "a: |\n    x\nb: 1\n"),
        ("a: |\n    x\n", {"a": " y\n"}, "a: |4\n     y\n"),
        ("a: >\n    x\n    y", {"a": "x z"}, "a: >\n    x\n    z"),
        ("a: |\n    x", {"a": "x\n"}, "a: |\n    x\n"),
        ("a: |\n  x > y\nb: 1", {"a": "x > y\n", "b": 1, "c": 2}, "a: |\n  x > y\nb: 1\nc: 2"),
        ("a: 1", {"a": "x\ny\n"}, "a: |\n  x\n  y\n"),
        ("a:\n  # c\n  b: 1\n  # d\n  e: 1\n", {"a": {"f": 1}}, "a:\n  # c\n  # d\n  f: 1\n"),
        ("a:\n  # c\n  - 1\n  # about 2\n  - 2\n", {"a": []}, "a: []\n  # c\n"),
        ("a: &s\n  # c\n  x\n", {"a": "y\nz"}, "a: &s\n  # c\n  |-\n  y\n  z\n"),
        ("a: [  # c\n  1,\n]  # d\n", {"a": []}, "a: []  # c\n  # d\n"),
        ("--- {}  # c\n", {"a": {"b": 1}}, "--- {a: {b: 1}}  # c\n"),
        ("{}  # c\n", {"a": 1, "b": 2}, "# c\na: 1\nb: 2\n"),
        ("a:\nb: {c}\n", {"a": 1, "b": {"c": 2}}, "a: 1\nb: {c: 2}\n"),
        ("a:  # c\n  b: 1\n", {"a": 2}, "a: 2  # c\n"),
        ("a:\n    b: 1\n", {"a": {"b": {"c": 1}}}, "a:\n    b:\n        c: 1\n"),
        ("\ufeffa: 1\r\nb: 2", {"a": 1, "b": 2, "c": 3}, "\ufeffa: 1\r\nb: 2\r\nc: 3"),
        ("a: 1\r\nb: 2", {"a": 1}, "a: 1"),
        ("a:\r\n  b\r\n", {"a": {"c": 1}}, "a:\r\n  c: 1\r\n"),
        ("a: 1\nb:\n- c: 2\n", {"a": 1, "b": [{"c": 2}], "d": 3}, "a: 1\nd: 3\nb:\n- c: 2\n"),
        ("- a: 1\n  b:\n  - c: 2\n", [{"b": [{"c": 2}], "d": 3}], "- b:\n  - c: 2\n  d: 3\n"),
        ("- a: 1\n  b: 2\n", [{"b": 2}], "- b: 2\n"),
        ("- {a: 'x'}\n\n- {a: 'y'}\n", [{"a": "x"}, {"a": "y"}, {"a": "z"}],
         "- {a: 'x'}\n\n- {a: 'y'}\n\n- {a: 'z'}\n"),
        ("- 1\n\n- 2\n\n- 3\n", [1, 3], "- 1\n\n- 3\n"),
        ("- - 1\n  - 2\n", [[0, 2, 1]], "- - 0\n  - 2\n  - 1\n"),
        ("a: 1\n", {"b": {"c": 2}}, "b:\n  c: 2\n"),
        ("[ 1, 2, 3 ]", [1, 3], "[ 1, 3 ]"),
        ("[1, 2]", [0, 2, 1], "[0, 2, 1]"),
        ("[1,2 ,   3]", [1, 2, 3, 4], "[1,2 ,   3, 4]"),
        ("[\n  1,  # one\n  2\n]", [1], "[\n  1  # one\n]"),
    ],
)  # fmt: skip
def test_yaml_edit_keeps_style(tmp_path, old_text, value, expected_text):
    assert edit_text(tmp_path, old_text, lambda _: value) == expected_text


LIST_TEMPLATES = {
    "block": ("a:\n", "  # above {0}\n  - {0}  # beside {0}\n    # below {0}\n", "  - {0}\n", ""),
    "flow": ("a: [  # list\n", "  # above {0}\n  {0},  # beside {0}\n", "  {0},\n", "]\n"),
}


@pytest.mark.parametrize("style", LIST_TEMPLATES)
@pytest.mark.parametrize("order", ["Nxyz", "xNyz", "xyzN", "yz", "xz", "xy", "yxz", "zyx", "zNx"])
def test_comments_stay_with_list_items(tmp_path, style, order):
    list_prefix, commented_item, bare_item, list_suffix = LIST_TEMPLATES[style]

    def format_list(names):
        items = ((bare_item if name == "N" else commented_item).format(name * 3) for name in names)
        return list_prefix + "".join(items) + list_suffix

    text = edit_text(tmp_path, format_list("xyz"), lambda _: {"a": [name * 3 for name in order]})

    assert text == format_list(order)


@pytest.mark.parametrize(
    ("old_text", "value", "expected_text"),
    [
        ("a:\n- look up  # first\n- pay\n", ["greet", "look it up", "pay"],
         "a:\n- greet\n- look it up  # first\n- pay\n"),
        ("a:\n- look up  # first\n- pay  # last\n", ["pay", "look it up"],
         "a:\n- pay  # last\n- look it up  # first\n"),
        ("a: [p,  # first\n    q]  # last\n", ["q", "p"], "a: [q,  # last\n    p]  # first\n"),
        ("a: [p,  # first\n    q]  # last\n", ["p", "q", "r"],
         "a: [p,  # first\n    q,  # last\n    r]\n"),
        ("a: [p, q]  # all\n", ["q"], "a: [q]  # all\n"),
    ],
)  # fmt: skip
def test_comment_follows_edited_or_moved_item(tmp_path, old_text, value, expected_text):
    assert edit_text(tmp_path, old_text, lambda _: {"a": value}) == expected_text


@pytest.mark.parametrize(
    "template",
    [
        "a: |\n  Bonjour\xa0!\n  It is {}late\n  \u3000\u200c\u200d\n",
        "a: |+\n  One\n  {}late\n\n",
        "a: |2-\n    Indented\n  so {}late\n",
        "a: >-\n  Short.\n  A much longer line, and {}late\n  End.\n\n  Next one.\n",
        "a: one\n  {}late three\n  four  # c\n",
        "a: 'it''s\n  two {}late\n  four'\n",
        'a: "one\\ntwo\n  {}late \\u00e9\n  four"\n',
        "a: [one\n  two {}late\n  four]\n",
        "a: oui\xa0{}late\n",
    ],
)
@pytest.mark.parametrize(
    ("old_word", "new_word"), [("very ", "quite "), ("very ", ""), ("very ", "very much ")]
)
def test_one_edited_word_changes_one_line(tmp_path, template, old_word, new_word):
    def replace_word(value):
        return json.loads(json.dumps(value).replace(old_word, new_word))

    assert edit_text(tmp_path, template.format(old_word), replace_word) == template.format(new_word)


def test_folded_scalar_gains_paragraph_and_rewraps_long_text(tmp_path):
    old_text = "a: >-\n  one\n  two\n"
    assert (
        edit_text(tmp_path, old_text, lambda _: {"a": "one two\nthree"}) == old_text + "\n  three\n"
    )
    old_text = "a: >-\n    a line that is thirty columns\n    wide\n"
    text = edit_text(tmp_path, old_text, lambda _: {"a": " ".join(["word"] * 60)})
    assert text == "a: >-\n" + "    word word word word word word\n" * 10


@pytest.mark.parametrize(
    ("last_line", "expected_text"),
    [
        ("|\n    x", "|-\n    x\n- b: 1"),
        (">+\n    x", ">-\n    x\n- b: 1"),
        ("|-\n    x", "|-\n    x\n- b: 1"),
        ("|+\n    x\n\n", "|+\n    x\n\n- b: 1\n"),
        ("x  # c", "x  # c\n- b: 1"),
        ("x\n# c", "x\n- b: 1\n# c"),
        ("x\n...\n", "x\n- b: 1\n...\n"),
        ("", "\n- b: 1"),
    ],
)
def test_item_is_added_after_any_last_line(tmp_path, last_line, expected_text):
    text = edit_text(tmp_path, f"- a: {last_line}", lambda items: [*items, {"b": 1}])

    assert text == f"- a: {expected_text}"


def test_block_scalar_keeps_line_break_when_last_item_is_removed(tmp_path):
    assert edit_text(tmp_path, "- |\n  x\n- y", lambda items: items[:1]) == "- |\n  x\n"


@pytest.mark.parametrize(
    "options",
    [{}, {"indent": 4}, {"indent": "\t"}, {"separators": (",", ":")}, {"ensure_ascii": False}],
)
def test_json_edit_keeps_serializer_options(tmp_path, options):
    old_value = [{"a": "é", "b": {"c": 1}, "d": 1, "l": [1, 2]}]
    new_value = [{"a": "ü", "b": {"c": [1], "e": {"f": 2}}, "l": [0, 2, 1]}, {"a": [2]}]

    text = edit_text(tmp_path, json.dumps(old_value, **options), lambda _: new_value, "f.json")

    assert text == json.dumps(new_value, **options)


def test_json_lines_are_inserted_moved_and_removed(tmp_path):
    old_text = '{"a":  1}\n{"b": 2}\n{"c": 3}\n'

    text = edit_text(
        tmp_path, old_text, lambda items: [{"text": []}, items[2], items[0]], "f.jsonl"
    )

    assert text == '{"text": []}\n{"c": 3}\n{"a":  1}\n'
    assert edit_text(tmp_path, old_text, lambda _: [[]], "f.jsonl") == "[]\n"


def test_very_long_list_is_compared_by_position(tmp_path):
    old_text = "[" + "0,  " * 3000 + "1]"

    assert edit_text(tmp_path, old_text, lambda items: [*items[:-1], 2]) == old_text.replace(
        "1", "2"
    )


def test_new_lines_use_line_ending_of_file(tmp_path):
    text = edit_text(tmp_path, '{"a": [\r\n 1\r\n]}', lambda _: {"a": {"b": 2}}, "f.json")

    assert text == '{"a": {\r\n "b": 2\r\n}}'


def check_random_edit(seed, directory):
    rng = Random(seed)
    values = [generate_mapping(rng) for _ in range(rng.randint(1, 4))]
    file_name = rng.choice(("f.yaml", "f.yaml", "f.yaml", "f.json"))
    if file_name == "f.json":
        text = json.dumps(values, indent=rng.choice((None, 0, 2)))
    else:
        generator = YamlGenerator(rng)
        lines = (line for value in values for line in generator.format_entry("-", value, 0))
        text = "\n".join(lines) + rng.choice(("\n", "\n", ""))

    def apply_mutations(value):
        for _ in range(rng.randint(1, 4)):
            value = mutate_value(rng, value)
        return value

    edit_text(directory, text.replace("\n", rng.choice(("\n", "\r\n"))), apply_mutations, file_name)


@limit_examples(120)
@given(st.integers(0, 2**32))
def test_any_text_can_be_edited_to_any_value(seed):
    with tempfile.TemporaryDirectory() as directory:
        check_random_edit(seed, Path(directory).resolve())
