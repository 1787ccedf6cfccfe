"""Edits to a workbook replace their cells' XML, or are refused with the cell and the cause."""

import io
import re
from datetime import date, datetime, time
from pathlib import Path

import pytest
from openpyxl import load_workbook
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.styles import Font
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table as ExcelTable

from sheets import (
    SHEET_PART,
    build_options,
    build_workbook,
    include_table,
    pack_parts,
    patch_part,
    unpack_parts,
)
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.edit import RowEdit, edit_table
from uip_evalsync.sources.tables.workbook import Workbook
from uip_evalsync.sources.tree import Tree

ROWS = [["name", "inputs.q", "expectedBehavior", "# note"], ["A", "a", "x", "n"], ["B", "b", "y"]]
NEW_CASE = {"name": "C", "inputs": {"q": "c"}}


def read_sheet(content, **options):
    options = build_options("c.xlsx", **options)
    table = Table(Workbook("c.xlsx", content).read_grid(options), options)
    table.read_cases(Tree())
    return table


def edit_workbook(
    content, changed_cases, new_cases=(), path=Path("c.xlsx"), renames=None, **options
):
    """Edit `content`. `changed_cases` maps names to new fields, or to None for a removal."""
    table = read_sheet(content, **options)
    edits = [
        RowEdit(table, offset, changed_cases[case["name"]] and case | changed_cases[case["name"]])
        for offset, case in table.cases.items()
        if case["name"] in changed_cases
    ]
    edits += [RowEdit(table, None, case) for case in new_cases]
    return edit_table(path, content, {table: {}}, edits, renames or {})


def build_input_change(value):
    return {"A": {"inputs": {"q": value}}}


def load_sheet(result):
    assert result.refusals == []
    return load_workbook(io.BytesIO(result.content)).active


def build_cell_setter(**values):
    def set_cells(sheet):
        for reference, value in values.items():
            sheet[reference] = value

    return set_cells


def build_calculated_workbook(change_sheet, rows=ROWS):
    """Return a workbook in which every formula has the cached value 7."""
    parts = unpack_parts(build_workbook(rows, change_sheet))
    return pack_parts(
        {name: re.sub(rb"<v ?/>|<v></v>", b"<v>7</v>", parts[name]) for name in parts}
    )


def test_update_writes_workbook(project, service):
    include_table(project, build_workbook(ROWS), "c.xlsx")
    project.commit_files()
    project.apply_manifests()
    first_row, second_row = sorted(service.list_rows("evaluations"), key=lambda row: row["name"])
    service.edit_row(first_row, inputs={"q": "=1+1", "n": 2})
    service.edit_row(second_row, name="# B")
    service.add_row("evaluations", evalSetId=first_row["evalSetId"], name="C", inputs={"q": "007"})

    project.run_cli("pull", "--update")

    project.run_cli("drift")
    assert list(load_workbook(project.directory / "c.xlsx").active.values) == [
        ("name:text", "inputs.q", "expectedBehavior", "# note", "inputs.n:json"),
        ("A", "=1+1", "x", "n", 2),
        ("# B", "b", "y", None, None),
        ("C", "007", None, None, None),
    ]


def test_update_writes_two_sheets_and_prunes(project, service):
    def change_sheet(sheet):
        other_sheet = sheet.parent.create_sheet("Expert's")
        for row in (["Case", "Question"], ["X", "1"]):
            other_sheet.append(row)
        other_sheet.auto_filter.ref = "A1:B2"

    project.write_file("c.xlsx", build_workbook(ROWS, change_sheet))
    project.write_manifest("""\
        evalSets:
          - {name: S, evaluations: !include {file: c.xlsx, sheet: Sheet}}
          - name: T
            evaluations: !include
              {file: c.xlsx, sheet: Expert's, columns: {Case: name, Question: inputs.q}}
        """)
    project.commit_files()
    project.apply_manifests()
    rows = {row["name"]: row for row in service.list_rows("evaluations")}
    service.remove_row("evaluations", rows["A"])
    service.edit_row(rows["X"], inputs={"q": 5})
    service.add_row("evaluations", evalSetId=rows["X"]["evalSetId"], name="Y", inputs={"q": "y"})

    project.run_cli("pull", "--update", "--prune")

    project.run_cli("drift")
    content = (project.directory / "c.xlsx").read_bytes()
    first_sheet, second_sheet = load_workbook(io.BytesIO(content))
    assert [cell.value for cell in first_sheet["A"]] == ["name", None, "B"]
    assert list(second_sheet.values) == [("Case", "Question"), ("X", "':json 5"), ("Y", "y")]
    assert b"!$A$1:$B$3<" in unpack_parts(content)["xl/workbook.xml"]


def test_edit_preserves_other_cells_and_parts():
    def change_sheet(sheet):
        sheet["B2"].font, sheet["B2"].comment = Font(bold=True), Comment("Check", "Reviewer")
        chart = BarChart()
        chart.add_data(Reference(sheet, 2, 1, 2, 3))
        sheet.add_chart(chart, "F2")

    old_parts = unpack_parts(build_workbook(ROWS, change_sheet)) | {"xl/vbaProject.bin": b"\0\1"}
    new_parts = unpack_parts(
        edit_workbook(pack_parts(old_parts), build_input_change("=1<2")).content
    )
    cell_xml = b'<c r="B2" s="1" t="inlineStr"><is><t xml:space="preserve">=1&lt;2</t></is></c>'
    sheet_xml = re.sub(rb'<c r="B2".*?</c>', cell_xml, old_parts[SHEET_PART])
    assert new_parts == old_parts | {SHEET_PART: sheet_xml}


@pytest.mark.parametrize(
    "value", ["@a", " a\n", "007", "\x01\uffff", "_x0041_", "a\rb", "'s", "😀", "[1]", 3, [], ""]
)
def test_value_round_trips(value):
    result = edit_workbook(build_workbook(ROWS), build_input_change(value))
    assert load_sheet(result)["B2"].data_type != "f"
    inputs = [case["inputs"] for case in read_sheet(result.content).cases.values()]
    assert inputs == [{"q": value}, {"q": "b"}]


def build_formatted_workbook(header, old_value, format_code):
    def change_sheet(sheet):
        sheet["B2"].number_format = format_code

    return build_workbook([["name", header], ["A", old_value]], change_sheet)


@pytest.mark.parametrize(
    ("header", "old_value", "format_code", "value", "stored_value"),
    [
        ("inputs.q", 10115, "General", "10117", 10117),
        ("inputs.q", 10115, "General", "01067", "01067"),
        ("inputs.q", "10115", "General", "10117", "10117"),
        ("inputs.q", 1, "@", "2", "2"),
        ("inputs.q", 1067, "00000", "01069", 1069),
        ("inputs.q", 0.15, "0%", "7%", 0.07),
        ("inputs.q", 1, '"$"#,##0.00;("$"#,##0.00)', "($1,300.50)", -1300.5),
        ("inputs.q", "n/a", "0%", "soon", "soon"),
        ("inputs.q", date(2026, 1, 5), "dd.mm.yyyy", "07.03.2027", datetime(2027, 3, 7)),
        ("inputs.q", time(9, 5), "h:mm AM/PM", "9:30 PM", time(21, 30)),
        ("inputs.q:json", 12.5, "0.00", 13.75, 13.75),
        ("inputs.q:json", 1, "General", True, True),
        ("inputs.q:json", 1, "General", 0.1 + 0.2, "0.30000000000000004"),
        ("inputs.q:json", 1, "General", 2**70, str(2**70)),
    ],
)
def test_cell_keeps_type_and_format(header, old_value, format_code, value, stored_value):
    result = edit_workbook(
        build_formatted_workbook(header, old_value, format_code), build_input_change(value)
    )
    cell = load_sheet(result)["B2"]
    assert cell.value == stored_value and cell.number_format == format_code
    assert [case["inputs"]["q"] for case in read_sheet(result.content).cases.values()] == [value]


@pytest.mark.parametrize(
    ("header", "format_code", "value"),
    [
        ("inputs.q", "0%", "15.5%"),
        ("inputs.q", "0%", "soon"),
        ("inputs.q", "yyyy-mm-dd", "2026-02-30"),
        ("inputs.q", "d-mmm", "5-Mar"),
        ("inputs.q:json", "0.00", 12.345),
        ("inputs.q:json", "0.00", "text"),
    ],
)
def test_value_that_format_cannot_display_is_refused(header, format_code, value):
    content = build_formatted_workbook(header, 45000, format_code)
    result = edit_workbook(content, build_input_change(value))
    assert result.content == content
    assert "number format" in result.refusals[0][1].message


def add_defined_name(sheet):
    sheet.parent.defined_names["Source"] = DefinedName("Source", attr_text="Sheet!$B$2")
    sheet["B3"] = "=Source"


def add_table(sheet, formula=None, **options):
    sheet.add_table(ExcelTable(displayName="Cases", **{"ref": "A1:D3"} | options))
    sheet["B3"] = formula or "b"


@pytest.mark.parametrize(
    ("change_sheet", "cause"),
    [
        (build_cell_setter(B2="=1+6"), "B2 contains a formula"),
        (lambda sheet: sheet.merge_cells("B2:B3"), "B2 is merged"),
        (build_cell_setter(B3="=B2"), "depends on cell B2"),
        (build_cell_setter(B3="=D3", D3="=D2", D2="=LEN(Sheet!$B$1:$B$2)"), "depends on cell B2"),
        (build_cell_setter(B3='=INDIRECT("B2")'), "depends on cell B2"),
        (build_cell_setter(B3="=COUNTA(B:B)"), "depends on cell B2"),
        (build_cell_setter(B3="=COUNTA(B2:B1048576)"), "depends on cell B2"),
        (add_defined_name, "depends on cell B2"),
        (lambda sheet: add_table(sheet, "=COUNTA(Cases[inputs.q])"), "depends on cell B2"),
        (build_cell_setter(B2=ArrayFormula("B2:B3", "=A2:A3")), "B2 contains a formula"),
    ],
)
def test_refused_cell_does_not_block_other_fields(change_sheet, cause):
    changed_cases = {"A": {"inputs": {"q": "new"}, "expectedBehavior": "written"}}
    content = build_calculated_workbook(change_sheet)
    result = edit_workbook(content, changed_cases)
    _, problem, field = result.refusals[0]
    assert cause in problem.message and field == "inputs" and str(problem.place) == "c.xlsx:2:2"
    # INDIRECT may refer to any cell, so it blocks both fields.
    is_indirect = b"INDIRECT" in unpack_parts(content)[SHEET_PART]
    assert len(result.refusals) == (2 if is_indirect else 1)
    old_case, _ = read_sheet(content).cases.values()
    new_case, _ = read_sheet(result.content).cases.values()
    assert new_case == old_case | ({} if is_indirect else {"expectedBehavior": "written"})


@pytest.mark.parametrize("lock_name", ["~$c.xlsx", ".~lock.c.xlsx#"])
def test_open_workbook_is_not_written(tmp_path, lock_name):
    (tmp_path / lock_name).touch()
    content = build_workbook(ROWS)
    result = edit_workbook(
        content, build_input_change("z") | {"B": None}, [NEW_CASE], tmp_path / "c.xlsx"
    )
    assert result.content == content
    assert [lock_name in refusal[1].hint for refusal in result.refusals] == [True] * 3


def test_cell_with_struck_style_is_refused():
    def change_sheet(sheet):
        sheet["B2"].value, sheet["B2"].font = None, Font(strike=True)

    [refusal] = edit_workbook(build_workbook(ROWS, change_sheet), build_input_change("z")).refusals
    assert "strikethrough of cell B2" in refusal[1].message


def test_unaddressed_cells_and_long_text_are_refused():
    content = build_workbook(ROWS)
    result = edit_workbook(patch_part(content, b' r="A3"', b""), build_input_change("z"))
    assert "without addresses" in result.refusals[0][1].message
    assert (
        "32,767" in edit_workbook(content, build_input_change("😀" * 16_384)).refusals[0][1].message
    )


def test_only_dependent_formulas_lose_cached_values():
    def change_sheet(sheet):
        sheet["D2"], sheet["D3"] = "=LEN(B2)", "=LEN(B9)"
        summary_sheet = sheet.parent.create_sheet("Summary")
        summary_sheet.append(["=Sheet!D2", "=Sheet!D3", "=COUNTA(Sheet!B:B)", "=COUNTA(Sheet!A:A)"])

    content = patch_part(
        build_calculated_workbook(change_sheet), b"<f>LEN(B9)</f>", b'<f t="shared" si="0"/>'
    )
    content = patch_part(content, b"<f>", b'<f t="shared" ref="D2:D3" si="0">')
    result = edit_workbook(content, {"B": {"inputs": {"q": "new"}}}, sheet="Sheet")
    workbook = load_workbook(io.BytesIO(result.content), data_only=True)
    assert [workbook["Sheet"]["D2"].value, workbook["Sheet"]["D3"].value] == [7, None]
    assert list(workbook["Summary"].values) == [(7, None, None, 7)]
    assert load_sheet(result)["D2"].value == "=LEN(B2)"


def test_excel_table_extends_to_new_row_and_column():
    new_cases = [{"name": "C", "inputs": {"q": 1, "n": 2}}]
    sheet = load_sheet(edit_workbook(build_workbook(ROWS, add_table), {}, new_cases))
    table = sheet.tables["Cases"]
    assert table.ref == table.autoFilter.ref == "A1:E4"
    assert table.column_names == [cell.value for cell in sheet[1]]
    assert [column.id for column in table.tableColumns] == [1, 2, 3, 4, 5]


def test_adjacent_excel_table_is_not_extended():
    rows = [["name", "Lookup"], ["A", "x"], ["B", "y"]]
    content = build_workbook(rows, lambda sheet: add_table(sheet, ref="B1:B3"))
    sheet = load_sheet(edit_workbook(content, {}, [{"name": "C"}], columns={"name": "name"}))
    assert sheet["A4"].value == "C" and sheet.tables["Cases"].ref == "B1:B3"


def test_header_referenced_by_formula_is_not_changed():
    def change_sheet(sheet):
        add_table(sheet)
        sheet["D2"] = "=Cases[[#This Row],[inputs.q]]"

    content = build_calculated_workbook(change_sheet)
    assert (
        "a formula refers" in edit_workbook(content, build_input_change(1)).refusals[0][1].message
    )
    assert load_sheet(edit_workbook(content, build_input_change("z")))["B2"].value == "z"


def test_total_row_is_not_overwritten():
    content = build_workbook(ROWS, lambda sheet: add_table(sheet, ref="A1:D4", totalsRowCount=1))
    result = edit_workbook(content, {}, [NEW_CASE])
    assert result.content == content and "total row" in result.refusals[0][1].message


def test_new_row_extends_filter_copies_style_and_skips_notes():
    def change_sheet(sheet):
        sheet.auto_filter.ref = "A1:D3"
        sheet["B3"].font, sheet["C3"].font = Font(bold=True), Font(italic=True)
        sheet["D4"], sheet["D7"] = "footer", "end"
        sheet.row_dimensions[5].hidden = True

    result = edit_workbook(build_workbook(ROWS, change_sheet), {}, [NEW_CASE])
    sheet = load_sheet(result)
    assert [cell.value for cell in sheet["A"]] == ["name", "A", "B", None, None, "C", None]
    assert sheet["B6"].font.bold and sheet["C6"].font.italic and sheet.auto_filter.ref == "A1:D6"
    parts = unpack_parts(result.content)
    assert b"!$A$1:$D$6<" in parts["xl/workbook.xml"]
    assert re.findall(rb'<row r="(\d)', parts[SHEET_PART]) == b"1 2 3 4 5 6 7".split()


@pytest.mark.parametrize("options", ["", "columns: {name: name, inputs.q: inputs.q}"])
def test_pruned_row_keeps_its_notes_and_comments(project, service, options):
    def add_comment(sheet):
        sheet["B3"].comment = Comment("Check", "Reviewer")

    rows = [["name", "inputs.q", "# note"], ["A", "a"], ["B", "b", "Ask legal"]]
    include_table(project, build_workbook(rows, add_comment), "c.xlsx", options)
    project.commit_files()
    project.apply_manifests()
    row = service.get_row("evaluations", "B")
    service.remove_row("evaluations", row)
    project.run_cli("pull", "--update", "--prune")
    service.add_row("evaluations", evalSetId=row["evalSetId"], name="C", inputs={"q": "c"})
    project.run_cli("pull", "--update", "--force")

    project.run_cli("drift")
    sheet = load_workbook(project.directory / "c.xlsx").active
    assert list(sheet.values)[1:] == [("A", "a", None), (None, None, "Ask legal"), ("C", "c", None)]
    assert sheet["B3"].comment.text == "Check"


def test_prune_that_makes_last_case_resemble_footer_is_refused(project, service):
    content = build_workbook([["name", "inputs.q"], ["A", "a"], ["B", "b"], ["C"]])
    include_table(project, content, "c.xlsx")
    project.commit_files()
    project.apply_manifests()
    service.remove_row("evaluations", service.get_row("evaluations", "B"))
    assert "'C' looks like a note" in project.run_failing_cli("pull", "--update", "--prune")
    assert (project.directory / "c.xlsx").read_bytes() == content


def test_pruned_row_is_not_a_case_of_any_include():
    rows = [["Case", "Answer", "Set"], ["A", "a", "one"], ["B", "b", "two"], ["C", "c", "one"]]
    first_options = {"columns": {"Case": "name"}, "where": {"Set": ("one",)}}
    second_options = {
        "columns": {"Case": "name", "Answer": "expectedOutput"},
        "where": {"Set": ("two",)},
    }
    result = edit_workbook(build_workbook(rows), {"C": None}, **first_options)
    assert list(load_sheet(result).values)[-1] == (None, "c", "one")
    for options, expected_names in ((first_options, ["A"]), (second_options, ["B"])):
        cases = read_sheet(result.content, **options).cases.values()
        assert [case["name"] for case in cases] == expected_names


def test_prefixed_xml_is_written():
    parts = unpack_parts(build_workbook(ROWS))
    xml = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", parts[SHEET_PART]).replace(b"xmlns=", b"xmlns:x=")
    result = edit_workbook(
        pack_parts(parts | {SHEET_PART: xml}), build_input_change("z"), [NEW_CASE]
    )
    assert [cell.value for cell in load_sheet(result)["B"]] == ["inputs.q", "z", "b", "c"]


def test_evaluator_rename_changes_columns_or_header():
    content = build_workbook([["name", "evaluationCriterias.Old.x"], ["A", "x"]])
    columns = {"name": "name", "evaluationCriterias.Old.x": "evaluationCriterias.Old.x"}
    mapped_result = edit_workbook(content, {}, renames={"Old": "New"}, columns=columns)
    assert mapped_result.content == content
    assert mapped_result.columns[0][2] == "evaluationCriterias.New.x"
    sheet = load_sheet(edit_workbook(content, {}, renames={"Old": "New"}))
    assert sheet["B1"].value == "evaluationCriterias.New.x"
