"""`!include` and `!text`."""

import pytest

from uip_evalsync.sources import includes
from workspace import HEADER, MANIFEST


def write_manifest(project, evaluations):
    project.write_manifest(f"prune: true\nevalSets:\n- name: S\n  evaluations: {evaluations}\n")


def list_planned_names(project, *arguments):
    changes = project.get_plan(*arguments)["changes"]
    return [change["name"] for change in changes if change["kind"] == "evaluation"]


def test_every_format_is_spliced_into_list(project):
    project.write_file("one.yml", "name: b")
    project.write_file("many.yaml", "[{name: c}, {name: d}]")
    project.write_file("none.yaml", "[]")
    project.write_file("list.json", '[{"name": "e"}]')
    project.write_file("lines.jsonl", '{"name": "f"}\n\n  {"name": "g"}')
    project.write_file("lines.ndjson", '{"name": "h"}\n')
    files = ("one.yml", "many.yaml", "none.yaml", "list.json", "lines.jsonl", "lines.ndjson")
    write_manifest(project, f"[{{name: a}}, {', '.join(f'!include {name}' for name in files)}]")

    assert list_planned_names(project) == list("abcdefgh")


def test_glob_matches_visible_files_in_sorted_order(project):
    for name in ("b.yaml", "a10.yaml", "a2.yaml", "Z.YAML", ".draft.yaml", "notes.md", "d/c.yaml"):
        project.write_file(f"cases/{name}", f"name: {name}")
    project.write_file("cases/.git-like/e.yaml", "name: hidden")

    write_manifest(project, "!include cases/*.yaml")
    assert list_planned_names(project) == ["Z.YAML", "a10.yaml", "a2.yaml", "b.yaml"]
    write_manifest(project, "!include cases/**/[b-e].yaml")
    assert list_planned_names(project) == ["b.yaml", "d/c.yaml"]
    write_manifest(project, "!include cases/d/**")
    assert list_planned_names(project) == ["d/c.yaml"]


def test_file_name_with_wildcard_is_not_a_glob(project):
    project.write_file("cases [EU].yaml", "- name: a")
    write_manifest(project, "!include cases [EU].yaml")

    assert list_planned_names(project) == ["a"]


def test_paths_are_relative_to_including_file_with_either_slash(project):
    project.write_file("text.md", "wrong")
    project.write_file("cases/text.md", "right")
    project.write_file("cases/deep/a.yaml", r"- {name: a, expectedBehavior: !text ..\text.md}")
    write_manifest(project, r"!include cases\deep\a.yaml")

    assert project.get_plan()["changes"][-1]["after"]["expectedBehavior"] == "right"


def test_parent_segment_resolves_through_symlinked_directory(project):
    project.write_file("cases.yaml", "- name: wrong")
    project.write_file("team/cases.yaml", "- name: right")
    project.write_file("team/sets/all.yaml", "!include ../cases.yaml")
    project.create_symlink("link", "team/sets")
    write_manifest(project, "!include link/all.yaml")

    assert list_planned_names(project) == ["right"]


@pytest.mark.parametrize("segments", ["*/" * 40, "**/" * 40])
def test_symlink_loop_matches_each_file_once(project, segments):
    project.write_file("cases/x.yaml", "name: x")
    project.create_symlink("cases/a", ".")
    project.create_symlink("cases/b", ".")
    write_manifest(project, f"!include cases/{segments}x.yaml")

    assert list_planned_names(project) == ["x"]


def test_glob_does_not_list_directory_outside_sandbox(project):
    project.write_file("../outside/private.yaml", "name: x")
    project.write_file("cases/inside/a.yaml", "name: a")
    project.create_symlink("cases/link", "../../outside")
    write_manifest(project, "!include cases/*/*.yaml")

    message = project.run_failing_cli("validate")
    assert "link lies outside" in message
    assert "private" not in message


def test_total_size_limit_counts_all_files(project, monkeypatch):
    monkeypatch.setattr(includes, "MAX_TOTAL_BYTES", 1000)
    for name in "ab":
        project.write_file(f"cases/{name}.yaml", f"name: {name * 600}")
    write_manifest(project, "!include cases/*.yaml")

    message = project.run_failing_cli("validate")
    assert "b.yaml:1:1: error: the manifest and its files add up to" in message


def test_text_is_not_parsed_or_trimmed(project):
    text = "  # key: [1, {{ x }}] !include a\n\ttab \n\n"
    project.write_file("prompt.yaml", text.encode())
    write_manifest(project, "[{name: a, expectedBehavior: !text prompt.yaml}]")

    assert project.get_plan()["changes"][-1]["after"]["expectedBehavior"] == text


def test_bom_and_crlf_do_not_change_values(project):
    project.write_file("a.yaml", "- name: a\n  expectedBehavior: |\n    one\n    two\n")
    project.write_file("b.json", '[\n{"name": "b"}\n]\n')
    project.write_file("c.jsonl", '{"name": "c"}\n{"name": "d"}\n')
    project.write_file("prompt.md", "één\ntwo\n")
    write_manifest(project, "[!include '[abc].*', {name: e, expectedBehavior: !text prompt.md}]")
    project.apply_manifests()

    for name in (MANIFEST, "a.yaml", "b.json", "c.jsonl", "prompt.md"):
        project.write_file(name, project.read_file(name).replace("\n", "\r\n").encode("utf-8-sig"))
    assert project.list_changes() == []


def test_concatenated_json_lines_may_contain_boms(project):
    project.write_file("all.jsonl", '\ufeff{"name": "a"}\n\ufeff{"name": "b"}\n')
    write_manifest(project, "!include all.jsonl")

    assert list_planned_names(project) == ["a", "b"]


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("!include missing.yaml", "missing.yaml does not exist"),
        ("!text missing.md", "missing.md does not exist"),
        ("!include cases/*.json", "no file matches cases/*.json"),
        ("!include cases/*/../a.yaml", "'..' after a wildcard"),
        pytest.param("!include " + "x" * 5000, "use !text", id="a long name"),
        ("!text //127.0.0.1/share/a.md", "it is a network path"),
        (r"!include \\127.0.0.1\share\*.yaml", "it is a network path"),
        (r'!text "a\0b"', "is not a usable file name"),
        ("!include cases", "it is a directory"),
        ("!include notes.md", "for a file's text, use !text"),
        ("!include cases.xls", "save the sheet as CSV"),
        ("!include", "!include takes one file name"),
        ("!inculde cases/a.yaml", "did you mean '!include'?"),
    ],
)
def test_invalid_target_is_reported_at_its_tag(project, target, cause):
    project.write_file("cases/a.yaml", "name: a")
    write_manifest(project, target)

    message = project.run_failing_cli("plan")
    assert f"{MANIFEST}:6:16: error" in message
    assert cause in message


def test_include_cycle_error_lists_files(project):
    project.write_file("a.yaml", "- !include b.yaml")
    project.write_file("b.yaml", "- !include a.yaml")
    write_manifest(project, "!include a.yaml")

    message = project.run_failing_cli("validate")
    assert "b.yaml:1:3: error" in message
    assert "a.yaml -> b.yaml -> a.yaml" in message


MERGE_CONFLICT = b"- name: a\n<<<<<<< HEAD\n- name: b\n=======\n>>>>>>> theirs\n"


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("c.yaml", b"", "c.yaml is empty"),
        ("c.yaml", b"\xef\xbb\xbf \r\n", "c.yaml is empty"),
        ("c.yaml", b"---\n# - name: a\n", "c.yaml is empty, but for comments"),
        ("c.yaml", b"null", "must be a mapping, but is empty"),
        ("c.yaml", MERGE_CONFLICT, "c.yaml:2:1: error: merge conflict marker"),
        ("c.yaml", b"name: a\n---\nname: b\n", "c.yaml:3:1: error: a second YAML document"),
        ("c.yaml", b"name: a\n#\xe9", "c.yaml:2:2: error: cases/c.yaml is not UTF-8 text"),
        ("c.jsonl", b'{"name": "a"}\n{"name": "\0"}', "c.jsonl:2:11: error: cases/c.jsonl is not"),
        ("c.yaml", "name: a".encode("utf-16"), "c.yaml is not UTF-8 text"),
        ("c.csv", b"PK\x03\x04\x14\0", "c.csv is not UTF-8 text"),
        ("c.yaml", "name: a".encode("utf-16-le"), "c.yaml is not UTF-8 text"),
        ("c.json", b"\n", "c.json is empty"),
        ("c.json", b'[\n{"name": "a"}', "c.json:2:14: error: not valid JSON"),
        ("c.json", b'{"name": "a"}\n{"name": "b"}', "name the file .jsonl"),
        ("c.json", b'{"name": "C:\\data"}', "write a backslash as \\\\"),
        ("c.json", b'```json\n{"name": "a"}\n```', "remove the ``` lines"),
        ("c.json", "{\u201cname\u201d: 1}".encode(), "curly quotes"),
        ("c.json", b'{"name": "a", "inputs": {"x": NaN}}', "c.json:1:31: error: NaN is not"),
        ("c.json", b'{"name": "\\ud83d"}', "half of a \\u surrogate pair"),
        ("c.json", b'{"name": null}', "c.json:1:2: error: name is empty"),
        ("c.jsonl", b'{"name": "a"}\n{"name": "b', "c.jsonl:2:10: error: not valid JSON"),
        ("c.jsonl", b'{"name": "a"},\n{"name": "b"}', "with no comma after it"),
        ("c.jsonl", b'{\n"name": "a"\n}', "each line is one whole JSON value"),
    ],
)
def test_invalid_included_file_aborts_apply(project, service, name, content, expected):
    project.write_file("cases/a.yaml", "name: valid")
    project.write_file(f"cases/{name}", content)
    write_manifest(project, "!include cases/*")

    assert expected in project.run_failing_cli("apply", "--yes")
    assert service.requests == []


@pytest.mark.parametrize("content", [b"", b"# nothing\n", b"[]", HEADER.encode() + MERGE_CONFLICT])
def test_invalid_manifest_aborts_apply(project, service, content):
    project.write_file(MANIFEST, content)

    assert f"{MANIFEST}:" in project.run_failing_cli("apply", "--yes", "--prune")
    assert service.requests == []


def test_item_of_included_list_is_located_in_its_file(project):
    project.write_file("refs.yaml", "- A\n- B\n- Missing\n- A\n")
    project.write_manifest("""
        evaluators:
        - {name: A, evaluatorTypeId: uipath-exact-match}
        - {name: B, evaluatorTypeId: uipath-exact-match}
        evalSets: [{name: S, evaluatorRefs: [B, !include refs.yaml]}]
    """)

    message = project.run_failing_cli("validate")
    assert "refs.yaml:3:3: error: there is no evaluator 'Missing'" in message
