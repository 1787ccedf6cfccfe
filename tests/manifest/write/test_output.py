"""`--out DIRECTORY/` and `--cases`."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from budget import limit_examples
from fakes.store import FOLDER, PROCESS
from uip_evalsync import api
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.kinds import Kind
from uip_evalsync.manifest.write.cases import format_cases
from uip_evalsync.manifest.write.output import CasesOutput, ManifestOutput
from uip_evalsync.manifest.write.writer import build_declaration
from uip_evalsync.model.objects import Desired, Process, Suite
from uip_evalsync.values import is_json_equal

TARGET_PROCESS = Process(key=PROCESS, folder_key=FOLDER)
PROMPT = "Compare {{ActualOutput}}\nwith {{ExpectedOutput}}"


def build_case(name, **fields):
    return Desired(Kind.EVALUATION, name, {"name": name, "inputs": {}, **fields})


def build_eval_set(name, *cases):
    return Desired(Kind.EVAL_SET, name, {"name": name}, evaluations=cases)


def build_judge(name, prompt):
    fields = {"name": name, "evaluatorTypeId": "judge", "evaluatorConfig": {"prompt": prompt}}
    return Desired(Kind.EVALUATOR, name, fields)


def format_content(cases, suffix):
    actual_suffix, content = format_cases(list(map(build_declaration, cases)), suffix)
    assert actual_suffix == suffix
    return content


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*.*"))


def assert_loads_as(directory, suite):
    [manifest] = api.load(directory)
    for expected_item, item in zip(suite, manifest.suite, strict=True):
        config = item.fields.get("evaluatorConfig", {})
        fields = item.fields | {"evaluatorConfig": {"prompt": config.get("prompt")}}
        assert is_json_equal(
            expected_item.fields, {key: fields[key] for key in expected_item.fields}
        )


CASES = (
    build_case("Köln", inputs={"q": "a, b", "No. 1": 7}, expectedOutput={"a": "007"}),
    build_case("Add", inputs={"q": "", "f": "=1+1"}, expectedBehavior="Asks"),
)


@pytest.mark.parametrize("case_format", ["yaml", "jsonl", "csv", "xlsx"])
def test_directory_has_one_file_per_long_prompt_and_set(tmp_path, case_format):
    prompts = {"Long": PROMPT, "Wide": "x" * 201, "Short": "Compare\n", "Windows": "a\r\nb"}
    judges = tuple(build_judge(name, prompt) for name, prompt in prompts.items())
    suite = Suite(judges, (build_eval_set("Smoke tests", *CASES), build_eval_set("Empty")))

    result = ManifestOutput(f"{tmp_path}/", case_format).write_manifest(TARGET_PROCESS, suite)

    assert list_files(tmp_path) == [
        "agent.evalsync.yaml",
        f"cases/smoke-tests.{case_format}",
        "prompts/long.md",
        "prompts/wide.md",
    ]
    assert result == (tmp_path / "agent.evalsync.yaml", 4, [])
    assert_loads_as(tmp_path, suite)


def test_table_prefers_text_columns_and_escapes_formulas():
    assert format_content(CASES, ".csv") == (
        '\ufeffname,inputs.q,"inputs[""No. 1""]:json",inputs.f:json,expectedOutput.a,'
        'expectedBehavior\nKöln,"a, b",7,,007,\nAdd,,,"""=1+1""",,Asks\n'
    )


def test_workbook_is_formatted_for_editing():
    cases = [*CASES, build_case("Long", inputs={"q": "word " * 30, "f": "- item"})]
    sheet = load_workbook(io.BytesIO(format_content(cases, ".xlsx"))).active
    assert (sheet.freeze_panes, sheet.auto_filter.ref) == ("A2", "A1:F4")
    assert (sheet["D3"].value, sheet["D3"].data_type) == ('"=1+1"', "s")
    assert sheet["B4"].alignment.wrap_text and sheet["B4"].number_format == "@"
    assert sheet.column_dimensions["A"].width < sheet.column_dimensions["B"].width == 65
    assert [sheet.row_dimensions[number].height for number in (3, 4)] == [15, 45]


def test_table_escapes_formula_in_text_column():
    cases = [build_case(name, inputs={"q": text}) for name, text in (("A", "- a"), ("B", "'b"))]
    assert format_content(cases, ".csv") == "name,inputs.q:escaped\nA,'- a\nB,''b\n"


def test_file_names_are_unique_portable_and_inside_directory(tmp_path):
    names = ["../Up", "up", "UP!", "up 2", "*", "Con", "x.evalsync", "é" * 300]
    suite = Suite((), tuple(build_eval_set(name, build_case(name)) for name in names))
    ManifestOutput(str(tmp_path), "yaml").write_manifest(TARGET_PROCESS, suite)
    stems = ["con_", "unnamed", "up--2", "up--3", "up-2", "up", "x-evalsync", "é" * 50]
    assert list_files(tmp_path / "cases") == [f"{stem}.yaml" for stem in stems]
    assert_loads_as(tmp_path, suite)


WIDE_CASE = build_case("Wide", inputs={f"k{number}": number for number in range(101)})
HEADER_LIKE_CASES = [
    build_case("A", inputs={"q": "a"}),
    build_case("name", inputs={"q": "inputs.q"}),
]


@pytest.mark.parametrize(
    "cases",
    [
        [WIDE_CASE],
        [build_case("A", inputs={"q": "Rows\n1,2"})],
        HEADER_LIKE_CASES,
    ],
    ids=["wide", "like rows", "like a header"],
)
def test_lossy_table_falls_back_to_yaml(tmp_path, cases):
    suite = Suite((), (build_eval_set("Odd", *cases), build_eval_set("Plain", *CASES)))
    result = ManifestOutput(f"{tmp_path}/", "csv").write_manifest(TARGET_PROCESS, suite)
    assert list_files(tmp_path / "cases") == ["odd.yaml", "plain.csv"]
    assert result.warnings == [".csv cannot represent these sets, so they are in YAML: 'Odd'"]
    assert_loads_as(tmp_path, suite)


def test_existing_file_prevents_all_writes(tmp_path):
    suite = Suite((build_judge("Long", PROMPT),), (build_eval_set("S", *CASES),))
    (tmp_path / "prompts").mkdir()
    (tmp_path / "prompts/long.md").write_text("mine")
    with pytest.raises(EvalsyncError, match=r"long\.md already exists"):
        ManifestOutput(f"{tmp_path}/").write_manifest(TARGET_PROCESS, suite)
    assert list_files(tmp_path) == ["prompts/long.md"]
    ManifestOutput(f"{tmp_path}/", force=True).write_manifest(TARGET_PROCESS, suite)
    assert_loads_as(tmp_path, suite)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "suite.csv"], "must end in .yaml"),
        (["--out", "suite"], "--out DIRECTORY/"),
        (["--out", "suite.yaml", "--cases", "csv"], "--cases requires a directory"),
        (["--cases", "csv"], "--cases requires a directory"),
    ],
)
def test_out_suffix_must_match_format(project, options, message):
    assert message in project.run_failing_cli("import", ".", *options)


@pytest.mark.parametrize("name", ["a.yml", "a.json", "a.JSONL", "a.csv", "a.tsv"])
def test_case_file_format_follows_suffix(project, name):
    output = CasesOutput(str(project.directory / name), "S")
    output.write_cases(CASES)
    project.write_manifest(f"evalSets: [{{name: S, evaluations: !include {name} }}]")
    assert_loads_as(project.directory, Suite(None, (build_eval_set("S", *CASES),)))
    with pytest.raises(EvalsyncError, match="already exists"):
        output.write_cases(CASES)


def test_lossy_table_is_refused_for_explicit_file(tmp_path):
    with pytest.raises(EvalsyncError, match="cannot represent these cases"):
        CasesOutput(f"{tmp_path}/a.csv", "S").write_cases([WIDE_CASE])
    result = CasesOutput(f"{tmp_path}/", "S", "csv").write_cases([WIDE_CASE])
    assert result.path == tmp_path / "s.yaml"
    assert result.warnings == [".csv cannot represent these cases, so they are in YAML"]


@pytest.mark.parametrize("case_format", ["yaml", "jsonl", "csv", "xlsx"])
def test_values_that_resemble_comments_or_errors_load(tmp_path, case_format):
    cases = (
        build_case("# skipped", inputs={"q": "Has parcel #4471 left?", "n": 12345678901234568.0}),
        build_case("#12 late", inputs={"q": "#N/A", "n": 1.234e59}),
        build_case("Ref", inputs={"q": " #REF!", "n": 0.1 + 0.2}, expectedBehavior="#billing"),
    )
    suite = Suite((), (build_eval_set("S", *cases),))
    assert (
        ManifestOutput(f"{tmp_path}/", case_format).write_manifest(TARGET_PROCESS, suite).warnings
        == []
    )
    assert_loads_as(tmp_path, suite)


TEXTS = st.text(' #,"\n\r\0=[]1a.\ufeff', max_size=4)
VALUES = st.recursive(
    TEXTS | st.sampled_from([None, 1, True, []]),
    lambda children: st.dictionaries(TEXTS, children, max_size=2),
    max_leaves=3,
)
PAYLOADS = st.dictionaries(st.sampled_from(["a", "0"]) | TEXTS, VALUES, min_size=1, max_size=2)


@limit_examples(20)
@given(st.lists(st.tuples(PAYLOADS, PAYLOADS), min_size=1, max_size=3), TEXTS)
def test_any_directory_round_trips(tmp_path, payloads, text):
    cases = [
        build_case(f"c{number}", inputs=inputs, expectedOutput=output)
        for number, (inputs, output) in enumerate(payloads)
    ]
    suite = Suite((build_judge("J", text + PROMPT + text),), (build_eval_set("S", *cases),))
    ManifestOutput(f"{tmp_path}/", "csv", force=True).write_manifest(TARGET_PROCESS, suite)
    assert_loads_as(tmp_path, suite)
