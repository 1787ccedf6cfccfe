"""Edits to a table change only the affected cells."""

import csv
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budget import limit_examples
from sheets import format_csv, include_table, read_table
from uip_evalsync.model.plans import ABSENT
from uip_evalsync.sources.tables.edit import RowEdit, edit_table
from uip_evalsync.values import is_empty, is_json_equal

CSV_TEXT = "Cases;;\n\nName;inputs.q ;expectedOutput.a;# who\n"
CSV_TEXT += '"A";"Two\nlines";yes;me\n\nB;"x";no\n;;;later'
CASE_A = {"name": "A", "inputs": {"q": "Two\nlines"}, "expectedOutput": {"a": "yes"}}
CASE_B = {"name": "B", "inputs": {"q": "x"}, "expectedOutput": {"a": "no"}}


def build_edits(table, changed_cases, new_cases=()):
    offsets = {case["name"]: offset for offset, case in table.cases.items()}
    edits = [RowEdit(table, offsets[name], case) for name, case in changed_cases.items()]
    return edits + [RowEdit(table, None, case) for case in new_cases]


def apply_edits(tables, edits, defaults=None, renames=None):
    content = tables[0].text.encode()
    defaults_by_table = dict.fromkeys(tables, defaults or {})
    return edit_table(Path("c.csv"), content, defaults_by_table, edits, renames or {})


def decode_content(result):
    assert result.refusals == []
    return result.content.decode()


def edit_csv(text, changed_cases, new_cases=(), defaults=None, renames=None):
    table = read_table(text)
    edits = build_edits(table, changed_cases, new_cases)
    return decode_content(apply_edits([table], edits, defaults, renames))


@pytest.mark.parametrize(
    ("changed_cases", "new_cases", "replacements"),
    [
        ({"A": CASE_A, "B": CASE_B}, [], {}),
        ({"B": CASE_B | {"expectedOutput": {"a": "a;b"}}}, [], {";no": ';"a;b"'}),
        ({"B": CASE_B | {"inputs": {"q": "y"}}}, [], {'"x"': '"y"'}),
        ({"A": CASE_A | {"name": "Z", "inputs": {"q": "1"}}}, [], {'"A";"Two\nlines"': '"Z";1'}),
        ({"B": CASE_B | {"expectedOutput": {}}}, [], {";no": ";"}),
        ({"A": None}, [], {'"A";"Two\nlines";yes;me\n': ""}),
        ({"B": None}, [CASE_B | {"name": "C"}], {'B;"x";no': "C;x;no;"}),
        (
            {"B": CASE_B | {"inputs": {"q": "x", "No. 1": True}}},
            [],
            {"who": 'who;"inputs[""No. 1""]:json"', ";me": ";me;", ";no": ";no;;true"},
        ),
        (
            {"B": CASE_B | {"expectedOutput": {"a": "=1+1"}}},
            [],
            {".a;": ".a:escaped;", ";no": ";'=1+1"},
        ),
        (
            {"B": CASE_B | {"expectedOutput": "text"}},
            [],
            {"who": "who;expectedOutput:json", ";me": ";me;", ";no": ';;;"""text"""'},
        ),
    ],
)
def test_edit_preserves_other_bytes(changed_cases, new_cases, replacements):
    expected_text = CSV_TEXT
    for old_text, new_text in replacements.items():
        expected_text = expected_text.replace(old_text, new_text)
    assert edit_csv(CSV_TEXT, changed_cases, new_cases) == expected_text


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("name,inputs.q\nA,1", "name,inputs.q\nA,1\nC,x"),
        ('"name"\t"inputs.q"\n"A"\t"1"\n', '"name"\t"inputs.q"\n"A"\t"1"\n"C"\t"x"\n'),
        ("name, inputs.q\nA, 1\n", "name, inputs.q\nA, 1\nC, x\n"),
        ("name\nA\nname\nB\n", 'name,inputs.q:json\nA,\nname,inputs.q:json\nB,\nC,"""x"""\n'),
    ],
)
def test_new_row_follows_file_dialect(text, expected_text):
    assert edit_csv(text, {}, [{"name": "C", "inputs": {"q": "x"}}]) == expected_text


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        *(
            (text, f"'{text}")
            for text in ("=A1", "+49 30", "- first", "@me", "\uff1d1", " =1", "\tx")
        ),
        ("a\rb", '''"':json ""a\\rb"""'''),
        (7, "':json 7"),
        (None, "':json null"),
        (ABSENT, "':json"),
    ],
)
def test_one_cell_changes_only_its_row_header_and_apostrophes(value, cell):
    text = "name,inputs.q\nA,-5\nB,x\nC,'=typed\nD,':json 1\n"
    inputs = {} if value is ABSENT else {"q": value}
    new_case = {"name": "E", "inputs": {"q": "'tis"}}
    result = edit_csv(text, {"B": {"name": "B", "inputs": inputs}}, [new_case])
    assert result == f"name,inputs.q:escaped\nA,-5\nB,{cell}\nC,''=typed\nD,'':json 1\nE,''tis\n"
    actual_inputs = [case.get("inputs", {}) for case in read_table(result).cases.values()]
    assert actual_inputs == [
        {"q": "-5"},
        inputs,
        {"q": "'=typed"},
        {"q": "':json 1"},
        {"q": "'tis"},
    ]


@pytest.mark.parametrize(("header", "value"), [("inputs.q", "=1"), ("inputs.q:escaped", "'=1")])
def test_edit_that_only_adds_or_drops_apostrophe_is_written(header, value):
    case = {"name": "A", "inputs": {"q": value}}
    result = edit_csv(f"name,{header}\nA,'=1\n", {"A": case})
    assert list(read_table(result).cases.values()) == [case]


def test_text_that_parses_as_json_changes_only_header_and_row():
    result = edit_csv("name,inputs.q\nA,'a\nB,b\n", {"B": {"name": "B", "inputs": {"q": "[1]"}}})
    assert result == "name,inputs.q:text\nA,'a\nB,[1]\n"


def test_blank_cells_keep_their_default():
    text, defaults = "name,inputs.q\nA,\nB,x\nC,y\n", {"inputs": {"q": "usual"}}
    assert edit_csv(text, {"B": {"name": "B"}}, defaults=defaults) == text.replace("x", "")
    emptied_text = edit_csv(text, {"B": {"name": "B", "inputs": {"q": ""}}}, defaults=defaults)
    assert emptied_text == 'name,inputs.q:escaped\nA,\nB,"\':json """""\nC,y\n'


def test_blank_cell_that_inherits_default_is_not_rewritten():
    text, defaults = "name,inputs.q,inputs.r\nA,,1\n", {"inputs": {"q": "usual"}}
    changed_cases = {"A": {"name": "A", "inputs": {"r": "2"}}}
    assert edit_csv(text, changed_cases, defaults=defaults) == text.replace("1", "2")


def test_name_from_column_refuses_different_name():
    table = read_table("inputs.q\na\n", name_from="inputs.q")
    edits = build_edits(table, {"a": {"name": "a", "inputs": {"q": "b"}}})
    assert "`nameFrom`" in list_refusals([table], edits)[0]
    edits = build_edits(table, {}, [{"name": "b", "inputs": {"q": "b"}}])
    assert decode_content(apply_edits([table], edits)) == "inputs.q\na\nb\n"


def test_evaluator_rename_changes_only_header():
    text = "name,evaluationCriterias.Old.x\nA,1\n"
    expected_text = 'name,"evaluationCriterias[""Haiku 4.5""].x"\nA,1\n'
    assert edit_csv(text, {}, renames={"Old": "Haiku 4.5"}) == expected_text


def test_evaluator_rename_keeps_default():
    text = "name,evaluationCriterias.Old.x\nA,1\n"
    defaults = {"evaluationCriterias": {"Old": None}}
    result = edit_csv(text, {"A": {"name": "A"}}, defaults=defaults, renames={"Old": "New"})
    assert result == "name,evaluationCriterias.New.x\nA,\n"


@pytest.mark.parametrize(
    ("case", "expected_text"),
    [
        ({"name": "B", "inputs": {"q": "x\n1,2"}}, 'name,inputs.q\nA,a\n"B","x\n1,2"'),
        ({"name": "Total", "inputs": {"q": "b"}}, "name:escaped,inputs.q\nA,a\n'Total,b"),
        ({"name": "# B", "inputs": {"q": "#N/A"}}, 'name,inputs.q\nA,a\n"# B","#N/A"'),
        (None, "name,inputs.q\nA,a"),
    ],
)
def test_edited_table_loads_without_error(case, expected_text):
    assert edit_csv("name,inputs.q\nA,a\nB,b", {"B": case}) == expected_text
    assert read_table(expected_text).cases


def test_single_column_tsv_gets_tabs():
    table = read_table("name\nA\n", name="cases.tsv")
    edits = build_edits(table, {"A": {"name": "A", "inputs": {"n": 1}}})
    assert decode_content(apply_edits([table], edits)) == "name\tinputs.n:json\nA\t1\n"


def test_added_row_does_not_relabel_row_of_other_set():
    text = "name,Set\nA,one\nB,two\n"
    first_table, second_table = (
        read_table(text, where={"Set": (label,)}) for label in ("one", "two")
    )
    result = apply_edits(
        [first_table, second_table], build_edits(second_table, {}, [{"name": "A"}])
    )
    assert decode_content(result) == text + "A,two\n"


@pytest.mark.parametrize(("suffix", "expected_names"), [("", "A"), (":escaped", "AB")])
def test_where_ignores_apostrophe_only_in_escaped_column(suffix, expected_names):
    table = read_table(f"name,inputs.q{suffix}\nA,s\nB,'s\nC,''s\n", where={"inputs.q": ("s",)})
    assert "".join(case["name"] for case in table.cases.values()) == expected_names


def test_new_row_with_escaped_where_cell_is_selected():
    where = {"inputs.q": ("+49",)}
    table = read_table("name,inputs.q\nA,+49\n", where=where)
    edits = build_edits(table, {}, [{"name": "B", "inputs": {"q": "+49"}}])
    text = decode_content(apply_edits([table], edits))
    assert text == "name,inputs.q:escaped\nA,+49\nB,'+49\n"
    assert len(read_table(text, where=where).cases) == 2


CUSTOM_HEADER_CSV = "Case,Question,Smoke\nA,a,Yes\nB,b,\nC,c,yes\n"


def read_two_tables():
    columns = {"Case": "name", "Question": "inputs.q"}
    full_table = read_table(CUSTOM_HEADER_CSV, columns=dict(columns))
    smoke_table = read_table(CUSTOM_HEADER_CSV, columns=columns, where={"Smoke": ("yes",)})
    return full_table, smoke_table


def test_mapped_table_edit_changes_columns_not_headers():
    full_table, smoke_table = read_two_tables()
    edits = build_edits(smoke_table, {}, [{"name": "D", "inputs": {"q": 4, "vip": True}}])
    result = apply_edits([full_table, smoke_table], edits)
    assert decode_content(result) == (
        "Case,Question,Smoke,inputs.vip:json\nA,a,Yes,\nB,b,,\nC,c,yes,\nD,':json 4,yes,true\n"
    )
    assert result.columns == [
        (full_table, "Question", "inputs.q:escaped"),
        (smoke_table, "Question", "inputs.q:escaped"),
        (smoke_table, "inputs.vip:json", "inputs.vip:json"),
    ]


def test_shared_row_is_added_and_removed_by_label():
    full_table, smoke_table = read_two_tables()
    shared_case, new_case = {"name": "B", "inputs": {"q": "b"}}, {"name": "D", "inputs": {"q": "d"}}
    edits = build_edits(smoke_table, {"A": None, "C": None}, [shared_case, new_case])
    edits += build_edits(full_table, {"C": None}, [new_case])
    result = apply_edits([full_table, smoke_table], edits)
    assert decode_content(result) == "Case,Question,Smoke\nA,a,\nB,b,yes\nD,d,yes\n"


def test_two_sets_edit_different_cells_of_one_row():
    first_table, second_table = (read_table("name,inputs.q,inputs.r\nA,,1\n") for _ in range(2))
    edits = build_edits(first_table, {"A": {"name": "A", "inputs": {"q": "x", "r": "1"}}})
    edits += build_edits(second_table, {"A": {"name": "A", "inputs": {"q": "", "r": "2"}}})
    assert decode_content(apply_edits([first_table, second_table], edits)).endswith("A,x,2\n")


@pytest.mark.parametrize("header", ["inputs.n", "inputs.n:json"])
def test_new_row_with_blank_where_cell_is_refused(header):
    table = read_table(f"name,{header}\nA,1\n", where={header: ("1",)})
    [refusal] = list_refusals([table], build_edits(table, {}, [{"name": "B"}]))
    assert "`where` would not select" in refusal


def test_new_row_gets_tag_that_where_selects(project, service):
    include_table(project, "name,tags\nA,smoke\nB,\n", options="where: {tags: smoke}")
    project.commit_files()
    project.apply_manifests()
    service.add_row(
        "evaluations", evalSetId=service.get_row("evaluations", "A")["evalSetId"], name="C"
    )

    project.run_cli("pull", "--update")

    project.run_cli("drift")
    assert (project.directory / "cases.csv").read_text() == "name,tags\nA,smoke\nB,\nC,smoke\n"


def list_refusals(tables, edits):
    result = apply_edits(tables, edits)
    assert result.content.decode() == tables[0].text
    return [f"{problem.place}: {problem.message}" for _, problem, _ in result.refusals]


def test_unrepresentable_edit_is_refused():
    full_table, smoke_table = read_two_tables()
    shared_refusals = list_refusals([full_table, smoke_table], build_edits(full_table, {"A": None}))
    assert shared_refusals == ["cases.csv:2:1: another set reads this row too"]
    german_table = read_table("name,inputs.lang\nA,de\n", where={"inputs.lang": ("de",)})
    edits = build_edits(german_table, {"A": {"name": "A", "inputs": {"lang": "en"}}})
    [where_refusal] = list_refusals([german_table], edits)
    assert where_refusal.startswith("cases.csv:2:2: `where` would not select")
    [removal_refusal] = list_refusals([german_table], build_edits(german_table, {"A": None}))
    assert "without a case" in removal_refusal


TEXTS = st.text(" ,;\t\"\n=[]1a'", max_size=5)
VALUES = TEXTS | st.sampled_from([None, 1, True, {}, [], {"a": ""}, {"b": "x"}])
MAPPINGS = st.dictionaries(st.sampled_from(["a", "b", "c.d"]), VALUES, max_size=3)
CASES = st.fixed_dictionaries(
    {},
    optional={
        "inputs": MAPPINGS,
        "expectedOutput": MAPPINGS | VALUES,
        "expectedBehavior": TEXTS,
        "evaluationCriterias": st.fixed_dictionaries({}, optional={"E": st.none() | MAPPINGS}),
    },
)
HEADER = ["name", "inputs.a", "inputs.b:json", "expectedOutput.a", "expectedOutput.b"]
HEADER += ["expectedBehavior", "evaluationCriterias.E.a", "# note"]


@limit_examples(70)
@given(
    st.lists(st.none() | CASES, min_size=3, max_size=3),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_edit_round_trips_and_preserves_other_rows(cases, delimiter, quoting):
    rows = [[name, "x", "1", "y", "", "", "z", "n"] for name in "AB"] + [["C", *[""] * 7]]
    text = format_csv([HEADER, *rows], delimiter=delimiter, quoting=quoting)
    expected_cases = {case["name"]: case for case in read_table(text).cases.values()}
    named_cases = zip("ABD", cases, strict=True)
    changed_cases = {
        name: None if case is None else case | {"name": name} for name, case in named_cases
    }
    expected_cases = {name: case for name, case in (expected_cases | changed_cases).items() if case}
    new_case = changed_cases.pop("D")

    result = edit_csv(text, changed_cases, [new_case] if new_case else [])

    assert is_json_equal(
        drop_empty_fields(read_table(result).cases), drop_empty_fields(expected_cases)
    )
    assert edit_csv(result, expected_cases) == result


def drop_empty_fields(cases):
    return [{key: case[key] for key in case if not is_empty(case[key])} for case in cases.values()]
