"""Parsing of CSV and TSV files: dialects, headers, `!include` options, errors and limits."""

import csv
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from budget import limit_examples
from sheets import build_options, format_csv, include_table, load_cases, read_table
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.delimited import read_delimited_grid
from uip_evalsync.sources.tree import LimitExceededError, Tree

HEADER = ["name", "inputs.zipCode", "inputs.vip:json", "expectedOutput.city"]
ROWS = [["First", "09012", "true", 'Köln, "DE"; west\nbank'], ["Second", "1e3", "", ""]]
CASES = [
    {
        "name": "First",
        "inputs": {"zipCode": "09012", "vip": True},
        "expectedOutput": {"city": 'Köln, "DE"; west\nbank'},
    },
    {"name": "Second", "inputs": {"zipCode": "1e3"}},
]


PLAIN_CSV = format_csv([HEADER, *ROWS])
DIALECT_TEXTS = {
    "plain": PLAIN_CSV,
    "semicolons": format_csv([HEADER, *ROWS], delimiter=";"),
    "tabs": format_csv([HEADER, *ROWS], delimiter="\t"),
    "all quoted": format_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "bom and crlf": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "cr": PLAIN_CSV.replace("\n", "\r"),
    "no last line end": PLAIN_CSV.rstrip("\n"),
    "sep line": "sep=;\n" + format_csv([HEADER, *ROWS], delimiter=";"),
    "blank rows": format_csv([[], HEADER, [""] * 4, ROWS[0], [" "], ROWS[1], [""] * 4, []]),
    "title": format_csv([["Name: cases, May", "", "", ""], [], HEADER, *ROWS], delimiter=";"),
    "header case": format_csv(
        [[" NAME ", "Inputs.zipCode", "inputs . vip : JSON", "Expected Output.city\xa0"], *ROWS]
    ),
    "notes": format_csv(
        [[*HEADER, "# tags"], *([*row, "ask"] for row in ROWS), [""] * 4 + ["later"]]
    ),
    "spare columns": format_csv([["", *row, ""] for row in (HEADER, *ROWS)]),
    "joined files": format_csv([HEADER, ROWS[0]]) + "\ufeff" + format_csv([HEADER, ROWS[1]]),
    "excel booleans": PLAIN_CSV.replace("true", "TRUE"),
    "typed with spaces": PLAIN_CSV.replace(",", ", ").replace("Köln,  ", "Köln, "),
    "spaces but before quotes": PLAIN_CSV.replace(",", ", ").replace(', "Köln,  ', ',"Köln, '),
}


@pytest.mark.parametrize("dialect", DIALECT_TEXTS)
def test_csv_dialect_yields_same_cases(project, dialect):
    include_table(project, DIALECT_TEXTS[dialect])
    assert load_cases(project) == CASES


def test_cell_values_are_sent_unchanged(project, service):
    header = "name\tinputs.Text\tinputs.a.b:json\texpectedOutput.x\texpectedOutput.y"
    include_table(project, f"{header}\n404\t null \t[1, null]\t\t=1+1\n", "cases.tsv")
    project.apply_manifests()
    live_row = service.get_row("evaluations", "404")
    assert live_row["inputs"] == {"Text": " null ", "a": {"b": [1, None]}}
    assert live_row["expectedOutput"] == {"x": "", "y": "=1+1"}


@pytest.mark.parametrize("cell", ["0", "-7", " 2.50 ", "1e3", "1" * 30, "null", '"07"'])
def test_json_cell_matches_json_parser(project, cell):
    include_table(project, format_csv([["name", "inputs.n:json"], ["A", cell]]))
    assert repr(load_cases(project)[0]["inputs"]["n"]) == repr(json.loads(cell))


@limit_examples(60)
@given(
    st.lists(st.text(' ,;\t|"\n#a1é', max_size=6), min_size=2, max_size=2), st.sampled_from(",;\t")
)
def test_any_text_round_trips(cells, delimiter):
    quoting = csv.QUOTE_ALL if "\n" in "".join(cells) else csv.QUOTE_MINIMAL
    rows = [["name", "inputs.a", "inputs.b"], ["case", *cells]]
    text = format_csv(rows, delimiter=delimiter, quoting=quoting)
    [case] = read_table(text).cases.values()
    assert list(case["inputs"].values()) == cells


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,inputs.a\nA,1\nB,x,y\n", ":3:3: error: row 3, column C: 'y' has no header"),
        ("name,inputs.a,inputs.b\nA,1\n", "row 2, column C ('inputs.b'): the row has 2 cells"),
        ('name,inputs.a\nA,"1\n2"\n,3\n', ":3:1: error: row 3, column A ('name'): the name is"),
        ('name,inputs.a:json\nA,"[\n]"\nB,x\n', "(line 4 of the file)"),
        ('name,inputs.a\nA,"open\nB,2\n', "row 2, column B ('inputs.a'): a quote is never"),
        ('name,inputs.a\nA,"5" nail\n', "row 2, column B ('inputs.a'): text follows a closing"),
        ("name;inputs.a:json\nA;1\nB;2\nC;12,5\n", "row 4, column B ('inputs.a:json'): '12,5'"),
        ("name,inputs.a:json\nA,007\n", "row 2, column B ('inputs.a:json'): '007'"),
        ("name,inputs.a,Inputs.a\nA,1,2\n", "column C ('Inputs.a'): column B ('inputs.a') sets"),
        ("name,inputs.a,inputs.a.b\nA,1,2\n", "column C ('inputs.a.b'): column B"),
        ("name,question\nA,1\n", "row 1, column B ('question'): an evaluation has no field"),
        ("name,inputs\nA,1\n", "write inputs:json"),
        ("name,inputs.n:int\nA,1\n", "type must be :json"),
        ("NAME,INPUTS.ZIP\nA,1\n", "row 1, column B ('INPUTS.ZIP'): keys are case-sensitive"),
        ("Name,Expectedoutput.City\nA,1\n", "column B ('Expectedoutput.City'): keys are case"),
        ("A,1\nname,inputs.a\nB,2\n", "row 1, column B ('inputs.a'): this looks like a case"),
        (",1,2\nname,inputs.a,inputs.b\nB,2,3\n", "this looks like a case"),
        ("name,inputs.a\nA,1\nA,2\n", "'A' is repeated (first at cases.csv:2:1)"),
        ("inputs.a,inputs.b\n1,2\n", "the header has no column 'name'"),
        ("A,1\nB,2\n", "an evaluation has no field 'A', '1'"),
        ("Field,Value\nname,x\n", "row 1, column A ('Field'): an evaluation has no field"),
        ("ID,Expected Output\n1,x\n", "columns: {ID: name, Expected Output: expectedOutput}"),
        ('name,inputs.q,# why\nA,"Go\nB,27"\n', "encloses 1 more line"),
        ('name\tinputs.q\nA\t"Go\nB\t""\nC\t27"\n', "encloses 2 more lines"),
        ("name,input.a\nA,1\n", "did you mean 'inputs'?"),
        ("name,inputs:json,inputs.a\nA,{},1\n", "row 2, column C ('inputs.a'): column B"),
        ('name\tinputs.q\nA\t"Go\nB\tHm\nC\t27"\n', "row 2, column B ('inputs.q'): the quote"),
        ('name,inputs.q,inputs.r\nA,"Go,x\n\nC,27",y\n', "encloses 2 more lines"),
        ('name,inputs.q\n"A,x\nB",y\n', "row 2, column A ('name'): the quote that opens"),
        ("name,inputs.a,inputs.b\nA,1,2\nname,inputs.b,inputs.a\nB,2,1\n", "a second header"),
        ("name,inputs.a\nA,1\nName,inputs.other\nB,2\n", "row 3, column A ('name'): this row is"),
        ("name,inputs.a\nA,1\nname,inputs.a,inputs.b\nB,2,\n", "row 3, column C: this row is"),
        ("name,inputs.a\nA,1\nJune,\n\nname,inputs.a\nB,2\n", "the title of the header in row 5"),
        ("name,inputs.turns.0\nA,1\n", "in one column, inputs.turns:json"),
        ("name,inputs.turns.1.role\nA,1\n", "in one column, inputs.turns:json"),
        ("name,inputs.turns[0].role\nA,1\n", "in one column, inputs.turns:json"),
        ("name,expectedOutput[0]\nA,1\n", "in one column, expectedOutput:json"),
        ("name,inputs.No. of items\nA,1\n", 'write inputs["No. of items"]'),
        ("name,evaluationCriterias.Haiku 4.5.x\nA,1\n", 'write evaluationCriterias["Haiku 4.5"]'),
        ("name,inputs..a\nA,1\n", "the path has an empty key"),
        ("name,tags.a\nA,1\n", "tags has no keys inside it"),
        ('name,inputs["a"]b\nA,1\n', "is not a key of a path"),
        ('name,inputs["a\\q"]\nA,1\n', "a quoted key is not a JSON string"),
        ("name,inputs['a.b']\nA,1\n", "in straight double quotes"),
        ('name,expectedOutput\nA,"{""a"": 1}"\n', "write expectedOutput:json"),
        ("name,inputs.ids\nA,none\nB, [1]\n", "row 3, column B ('inputs.ids'): ' [1]' is JSON"),
        ("name,inputs.a\nA,1\nTotal,1\n\n", "'Total' looks like a row of totals"),
        ("name,inputs.a,inputs.b\nA,x,1\nSum,,1\n", "looks like a row of totals"),
        ("name,inputs.a\nA,1\nGRAND TOTAL:,\n", "looks like a row of totals"),
        ("name,inputs.a\nA,1\n\nChecked in May,\n", "looks like a note below the table"),
        ("name;inputs.a:json\nA;1.300,5\n", "a decimal point and no comma"),
        ("name,inputs.a:json\nA,15%\n", "0.15, not 15%"),
        ("name,inputs.a:json\nA,{'a': 1}\n", 'JSON has "double quotes"'),
        ("name,inputs.a:json\nA,[\u201cx\u201d]\n", "curly quotes"),
        ("name,inputs.a:json\nA,yes\n", "for a column of text, drop :json"),
        ("name,inputs.a\nA,#NAME?\n", ":2:2: error: row 2, column B ('inputs.a'): '#NAME?' is a"),
        ("name,inputs.a:json\nA,#DIV/0!\n", "error value"),
        ("name;inputs.a\nA;#WERT!\n", "error value"),
        ("name,inputs.a\n#REF!,1\n", "error value"),
        ("name,inputs.a\n# Fax,1\n", ":2:1: error: row 2, column A ('name'): the row starts"),
        ("inputs.a,name\n#1st,A\n#x,Fax\n", "row 3, column A ('inputs.a'): the row starts"),
        ("name,inputs.a\nA,1\n# Old cases\n", "a table has no comments"),
        ("name, inputs.a, inputs.b\nA, x, y\nB,x, y\n", ":3:2: error: this ',' is followed by no"),
        ("name,inputs.a\nA, x\nB, y\n", ":1:5: error: this ',' is followed by no space"),
        ("name, inputs.a\nA,x\nB,y\nC, z\n", ":4:2: error: this ',' is followed by a space"),
        ("name,inputs.a:json\nA,12345678901234567.89\n", ":2:2: error: row 2, column B"),
        ("name,inputs.a:json\nA,[0.12345678901234567891]\n", ":2:2: error: row 2, column B"),
        ("name,inputs.a\n,\n", "no rows below the header"),
        (PLAIN_CSV.encode("cp1252"), "CSV UTF-8"),
        (PLAIN_CSV.encode("utf-16"), "CSV UTF-8"),
    ],
    ids=lambda value: ascii(value)[1:30],
)
def test_ambiguous_table_is_refused_with_cause(project, text, message):
    include_table(project, text)
    assert message in project.run_failing_cli("validate")


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ('name,"inputs[""No. of items""].a"\nA,3\n', {"No. of items": {"a": "3"}}),
        ('name,inputs.a["0"]:json,inputs.b.2024\nA,3,4\n', {"a": {"0": 3}, "b": {"2024": "4"}}),
        ("name,inputs.Weight [kg],inputs.1\nA,3,4\n", {"Weight [kg]": "3", "1": "4"}),
        ("name,inputs.a:text,inputs.b\nA,[1],[see above]\n", {"a": "[1]", "b": "[see above]"}),
        ('name,inputs.a\nA,"Hello\nwell, then"\n', {"a": "Hello\nwell, then"}),
        ('name,inputs.a\n"A","Rows:\n1,2"\n', {"a": "Rows:\n1,2"}),
        ('name,inputs.a,inputs:json\nA,,"{""b"": 1}"\n', {"b": 1}),
        ('name,inputs.a,# note\n"# Fax","#N/A",#REF!\n', {"a": "#N/A"}),
        ("name,inputs.a\n#12 late,#billing\n", {"a": "#billing"}),
        ("name, inputs.a\nA,x\n", {"a": "x"}),
        ("name,inputs.a\nTotal,1\nname,2\nSum,3\n", {"a": "1"}),
    ],
)
def test_unambiguous_table_is_read(project, text, inputs):
    include_table(project, text)
    assert load_cases(project)[0]["inputs"] == inputs


def test_repeated_cause_is_one_message_with_row_count(project):
    rows = "".join(f"c{number};{number},5\n" for number in range(200))
    include_table(project, f"name;inputs.a:json\n{rows}z;x\n")
    stderr = project.run_failing_cli("validate")
    assert stderr.count("error: row") == 2
    assert "(in 200 rows: 2, 3, 4," in stderr
    assert "cases.csv:202:2: error: row 202" in stderr


def test_value_location_is_cell_and_key_location_is_header():
    tree = Tree()
    table = read_table('Title\nname,# why,inputs.a\nA,"two\nlines",x\nB,,y\n', tree=tree)
    inputs = list(table.cases.values())[1]["inputs"]
    assert str(tree.get_location(inputs, "a")) == "cases.csv:4:3"
    assert str(tree.get_key_location(inputs, "a")) == "cases.csv:2:3"


CUSTOM_HEADER_CSV = """\
Billing cases;;;;;
;Input;;Output;;
Case;Question;Amount;Answer;Smoke  Test;name
Twice;Charged twice?;12.5;Refund;YES ;x
Late;Late?;3;;yes;
Rare;Why?;not a number;Ask;no;
Total;;15.5;;;
"""
COLUMNS = "{case: name, Question: inputs.q, Amount: 'inputs.n:json', Answer: expectedOutput}"


@pytest.mark.parametrize("where", ["{Smoke test: yes}", "{Smoke test: [maybe, 'Yes']}"])
def test_columns_maps_custom_headers(project, where):
    include_table(project, CUSTOM_HEADER_CSV, options=f"columns: {COLUMNS}, where: {where}")
    assert load_cases(project) == [
        {"name": "Twice", "inputs": {"q": "Charged twice?", "n": 12.5}, "expectedOutput": "Refund"},
        {"name": "Late", "inputs": {"q": "Late?", "n": 3}},
    ]


def test_where_filters_glob_without_columns(project):
    project.write_file(
        "a.csv", "name,Smoke,# Team,inputs.lang\nA,TRUE,x,de\nB,TRUE,x,en\nC,,x,de\n"
    )
    project.write_file("b.csv", "name,Smoke,Team,inputs.lang\nD,TRUE,y,de\n")
    target = "{file: '*.csv', where: {Smoke: true, Team: x, inputs.lang: de}}"
    project.write_manifest(f"evalSets: [{{name: S, evaluations: !include {target} }}]")
    assert load_cases(project) == [{"name": "A", "inputs": {"lang": "de"}}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("columns: {Case: name, Questoin: inputs.q}", "did you mean 'Question'?"),
        ("columns: {Nothing: name}", "row 3 of cases.csv has no header 'Nothing', only 'Case', "),
        ("columns: {Question: inputs.q}", "no column is the `name`"),
        ("columns: {Case: name, Question: input.q}", "suite.evalsync.yaml:3:"),
        ("columns: {Case: name, Question: inputs.q}, nameFrom: Question", "the `name` already"),
        ("columns: {Question: inputs.q}, nameFrom: Case", "'Case' is a note"),
        ("columns: {Case: name, CASE: inputs.q}", "names this column twice"),
        ("columns: {Case: name, Answer: }", "'Answer' has no path"),
        ("columns: [Case]", "columns must be a mapping"),
        ("colums: {Case: name}", "did you mean 'columns'?"),
        ("sheet: Billing", "cases.csv has no sheets"),
        ("columns: {Case: name}, where: {Smoke test: !var smoke}", "!var cannot be used"),
        ("columns: {Case: name}, where: {Smoke test: []}", "Smoke test must be text"),
        ("columns: {Case: name}, where: {Smoke test: ja}", "has 'yes', 'no', ''"),
        ("columns: {Case: name}", "looks like a row of totals"),
    ],
)
def test_invalid_include_option_is_refused(project, options, message):
    include_table(project, CUSTOM_HEADER_CSV, options=options)
    assert message in project.run_failing_cli("validate")


def test_duplicate_header_is_refused(project):
    include_table(project, "Case,Q,Q\nA,1,2\n", options="columns: {Case: name, Q: inputs.q}")
    assert "has 'Q' in columns B and C" in project.run_failing_cli("validate")


def test_include_mapping_with_only_file_reads_yaml(project):
    project.write_file("none.yaml", "[]")
    project.write_manifest("evalSets: [{name: S, evaluations: !include {file: none.yaml}}]")
    assert load_cases(project) == []


def test_blank_cell_inherits_set_default(project, service):
    include_table(project, "name,inputs.a,inputs.b\nA,,\n")
    project.replace_text("name: S,", "name: S, defaults: {inputs: {a: usual}},")
    project.apply_manifests()
    assert service.get_row("evaluations", "A")["inputs"] == {"a": "usual", "b": ""}


def test_columns_is_refused_for_json_file(project):
    include_table(project, "[]", "cases.json", "columns: {Case: name}")
    assert "cases.json is not a table" in project.run_failing_cli("validate")


def test_custom_headers_get_columns_suggestion(project):
    project.write_file(
        "evals/c.csv", "May\nID;User query;Expected value (EUR)\n7;Rent, in May?;900\n"
    )
    project.write_manifest("evalSets: [{name: S, evaluations: !include evals/c.csv }]")
    [suggestion] = re.findall("!include .*", project.run_failing_cli("validate"))
    project.replace_text("!include evals/c.csv", suggestion)
    [case] = load_cases(project)
    assert case["name"] == "7"
    assert case["inputs"] == {"user_query": "Rent, in May?"}
    assert case["expectedOutput"] == {"expected_value_eur": "900"}


@pytest.mark.parametrize(
    "text",
    [
        "ID,Query,Query?,Query!\n1,a,b,c\n",
        "ID,Question,Question,Other\n1,a,b,c\n",
        "ID,Question\n1,a\n1,b\n",
        "ID,Question,inputs:json\n1,a,{}\n",
        "ID,Expected Output,Answer,null,2024,?\n1,a,b,c,d,e\n",
        'No,Items,Mixed\n1,"[1, 2]",[1]\n2,,text\n',
        f"ID,{'Long question ' * 9}\n1,a\n",
    ],
)
def test_suggested_columns_load(project, text):
    include_table(project, text)
    [suggestion] = re.findall("!include .*", project.run_failing_cli("validate"))
    project.replace_text("!include cases.csv", suggestion)
    assert len(load_cases(project)) == text.count("\n") - 1


def test_suggestion_without_unique_column_requires_name_column(project):
    include_table(project, "Question,Answer\na,x\na,y\nb,x\n")
    stderr = project.run_failing_cli("validate")
    assert "add one, 'Unique name'" in stderr
    project.replace_text("!include cases.csv", re.findall("!include .*", stderr)[0])
    project.write_file("cases.csv", "Question,Answer,Unique name\na,x,1\na,y,2\nb,x,3\n")
    assert len(load_cases(project)) == 3


def test_where_and_headers_compare_in_nfc(project):
    text = "Case,Bu\u0308ro\nA,Ko\u0308ln\nB,Köln\nC,Bonn\n"
    options = "columns: {Case: name, Büro: inputs.a}, where: {Büro: Köln}"
    include_table(project, text, options=options)
    assert [case["inputs"]["a"] for case in load_cases(project)] == ["Ko\u0308ln", "Köln"]


@pytest.mark.parametrize(
    "options",
    [
        "",
        'columns: {name: name, inputs.ü: inputs.ü, "inputs.u\u0308:json": "inputs.u\u0308:json"}',
    ],
)
def test_keys_that_differ_only_in_normalization_form_both_load(project, service, options):
    include_table(project, "name,inputs.ü,inputs.u\u0308:json\nA,1,2\n", options=options)
    project.apply_manifests()
    assert service.get_row("evaluations", "A")["inputs"] == {"ü": "1", "u\u0308": 2}


def test_criteria_columns_that_differ_only_in_normalization_form_are_refused(project):
    header = "name,evaluationCriterias.ü.x,evaluationCriterias.u\u0308.x"
    include_table(project, f"{header}\nA,1,2\n")
    project.replace_text("name: S,", "name: S, evaluatorRefs: [ü],")
    project.replace_text("evalSets:", "evaluators: [{name: ü, evaluatorTypeId: x}]\nevalSets:")
    assert "cases.csv:" in project.run_failing_cli("validate")


@pytest.mark.parametrize(
    "text",
    [
        "name,inputs.password:json\nA,hunter22\n",
        "name,inputs.password\nA,x,hunter22\n",
        'name,inputs:json\nA,"{""password"": hunter22}"\n',
    ],
)
def test_error_hides_secret_cell(project, text):
    include_table(project, text)
    stderr = project.run_failing_cli("validate")
    assert "[hidden]" in stderr
    assert "hunter22" not in stderr


def read_source_table(source):
    options = build_options(source.name)
    return Table(read_delimited_grid(source, options), options)


def test_non_strict_read_skips_checks_added_after_0_2():
    text = "name, inputs.a, inputs.b:json\n# Fax,#N/A, 12345678901234567.89\n"
    [case] = read_source_table(Source("c.csv", text, is_strict=False)).read_cases(Tree())
    assert case == {"name": "# Fax", "inputs": {"a": "#N/A", "b": 12345678901234568.0}}


@pytest.mark.parametrize(
    "text",
    [
        "name" + ",# note" * 101 + "\nA\n",
        "name,inputs.a\n" + "A,1\n" * 30,
        "name,inputs.a:json\n" + f'A,"{[1] * 60}"\n' * 2,
    ],
    ids=["cells", "values", "JSON values"],
)
def test_value_limit_is_checked_before_cases_are_built(monkeypatch, text):
    monkeypatch.setattr("uip_evalsync.sources.source.MAX_PARSED_VALUES", 100)
    with pytest.raises(LimitExceededError):
        read_source_table(Source("c.csv", text))


def test_blank_rows_and_quoted_delimiters_do_not_count_as_values(monkeypatch):
    monkeypatch.setattr("uip_evalsync.sources.source.MAX_PARSED_VALUES", 100)
    text = 'name,inputs.a:json\nA,"""' + "," * 200 + '"""\n' + ",\n" * 200
    assert len(read_table(text).cases) == 1


def test_row_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr("uip_evalsync.sources.tables.delimited.MAX_ROWS", 2)
    include_table(project, "name\nA\nB\nC\n")
    assert "more than the limit of 2 rows" in project.run_failing_cli("validate")
