"""Parsing of workbooks that openpyxl or LibreOffice saved."""

import re
from datetime import date, datetime
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Font
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.worksheet.filters import (
    AutoFilter,
    CustomFilter,
    CustomFilters,
    FilterColumn,
    Filters,
    Top10,
)
from openpyxl.worksheet.table import Table as ExcelTable

from budget import limit_examples
from sheets import (
    SHEET_PART,
    build_options,
    build_workbook,
    include_table,
    load_cases,
    pack_parts,
    patch_part,
    unpack_parts,
)
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.workbook import Workbook
from uip_evalsync.sources.tree import Tree
from workspace import REPOSITORY

# LibreOffice calculated and saved the workbook, and then saved its first sheet as CSV.
LIBREOFFICE_SAMPLE = REPOSITORY / "tests/fixtures/tables/libreoffice"
LIBREOFFICE_CONTENT = LIBREOFFICE_SAMPLE.with_suffix(".xlsx").read_bytes()
ROWS = [["name", "inputs.team", "inputs.q"], ["A", "Billing", "a"], ["B", "Returns", "b"]]


def build_cell_workbook(value, format_code="General", header="inputs.a"):
    def change_sheet(sheet):
        sheet["B2"].number_format = format_code

    return build_workbook([["name", header], ["A", value]], change_sheet)


def build_placeholder_workbook(flag):
    content = patch_part(build_cell_workbook("=1+1"), b"<v />", b"<v>0</v>")
    return patch_part(content, b'OnLoad="1"', b"OnLoad=" + flag, "xl/workbook.xml")


def load_workbook_cases(project, content, options=""):
    include_table(project, content, "c.xlsx", options)
    return load_cases(project)


def parse_cases(content, is_strict=True):
    options = build_options("c.xlsx")
    grid = Workbook("c.xlsx", content, is_strict=is_strict).read_grid(options)
    return Table(grid, options).read_cases(Tree())


def run_failing_validate(project, content, options=""):
    include_table(project, content, "c.xlsx", options)
    return project.run_failing_cli("validate")


def test_workbook_matches_its_csv_export(project):
    cases = load_workbook_cases(project, LIBREOFFICE_CONTENT)
    include_table(project, LIBREOFFICE_SAMPLE.with_suffix(".csv").read_bytes())
    assert cases == load_cases(project)
    texts = {case["name"]: case["inputs"]["shown"] for case in cases}
    assert (texts["Zip"], texts["Percent"], texts["Sum"]) == ("01067", "15%", "3")


@pytest.mark.parametrize(
    ("value", "format_code", "header", "expected_value"),
    [
        (date(2026, 1, 5), "mm-dd-yy", "inputs.a", "2026-01-05"),
        (date(2026, 1, 5), "[$-F800]dddd\\, mmmm dd\\, yyyy", "inputs.a", "2026-01-05"),
        (datetime(2026, 1, 5, 23, 59, 59, 999000), "d hh:mm:ss", "inputs.a", "6 00:00:00"),
        (datetime(2026, 1, 5, 21, 30), "[$-x-systime]h:mm:ss AM/PM", "inputs.a", "21:30:00"),
        (date(2026, 1, 5), "[$-f800]dddd, mmmm dd, yyyy", "inputs.a", "2026-01-05"),
        (123456789012345, "General", "inputs.a", "123456789012345"),
        (46027, "[$-1010409]d/m/yyyy", "inputs.a", "5/1/2026"),
        (CellRichText(TextBlock(InlineFont(strike=False), "b")), "General", "inputs.a", "b"),
        (1.5, "[h]:mm", "inputs.a", "36:00"),
        (0.00002, "mm:ss.0", "inputs.a", "00:01.7"),
        (123456789, "000-00-0000", "inputs.a", "123-45-6789"),
        (0.00001, "General", "inputs.a", "0.00001"),
        (-0.001, "0.0", "inputs.a", "0.0"),
        (0.155, "0%", "inputs.a:json", 0.155),
        (1300.5, '"$"#,##0', "inputs.a:json", 1300.5),
        (0.5, "# ?/?", "inputs.a:json", 0.5),
        (False, "General", "inputs.a:json", False),
        ("a_x000D_\nb_xD83D__xDE00_", "General", "inputs.a", "a\nb\U0001f600"),
        (CellRichText("a ", TextBlock(InlineFont(b=True), "b")), "General", "inputs.a", "a b"),
    ],
)
def test_cell_reads_as_displayed(project, value, format_code, header, expected_value):
    [case] = load_workbook_cases(project, build_cell_workbook(value, format_code, header))
    assert repr(case["inputs"]["a"]) == repr(expected_value)
    assert type(case["inputs"]["a"]) is type(expected_value)


def test_dates_use_1904_epoch(project):
    def change_sheet(sheet):
        sheet.parent.epoch = MAC_EPOCH

    content = build_workbook([["name", "inputs.a"], ["A", date(2026, 1, 5)]], change_sheet)
    [case] = load_workbook_cases(project, content)
    assert case["inputs"] == {"a": "2026-01-05"}


@pytest.mark.parametrize(
    ("build_content", "message"),
    [
        (lambda: build_cell_workbook("=1+1"), "the formula has no saved value"),
        (
            lambda: patch_part(build_cell_workbook("=1+1"), b"<v />", b"<v>0</v>"),
            "has no saved value",
        ),
        (lambda: build_cell_workbook("a_xD83D_"), "half of a surrogate pair"),
        (lambda: build_cell_workbook(46027, "[$-107041E]d/m/yyyy"), "another calendar"),
        (lambda: build_cell_workbook(46027, "[$-th-TH,107]d/m/yyyy"), "another calendar"),
        (lambda: build_cell_workbook(12, "[$-2000000]0"), "other digits"),
        (
            lambda: build_cell_workbook(
                CellRichText("a ", TextBlock(InlineFont(strike=True), "b"))
            ),
            "struck",
        ),
        (lambda: build_placeholder_workbook(b'"true"'), "has no saved value"),
        (lambda: build_cell_workbook("#N/A"), "the cell has the error #N/A"),
        (lambda: build_cell_workbook(4111111111111110), "a spreadsheet stores 15 digits"),
        (
            lambda: build_cell_workbook(10**15, "0", "inputs.a:json"),
            "a spreadsheet stores 15 digits",
        ),
        (lambda: build_cell_workbook(0.5, "# ?/?"), "cannot display '0.5'"),
        (lambda: build_cell_workbook(5000, "0,"), "cannot display '5000'"),
        (lambda: build_cell_workbook(46027, "[$-407]mmmm yyyy"), "cannot display '46027'"),
        (
            lambda: build_cell_workbook(46027, "yyyy-mm-dd", "inputs.a:json"),
            "'2026-01-05': not valid JSON",
        ),
    ],
)
def test_unreliable_cell_is_refused(project, build_content, message):
    stderr = run_failing_validate(project, build_content())
    assert stderr.startswith("c.xlsx:2:2: error: row 2, column B")
    assert message in stderr


def test_error_cell_is_refused_only_where_read(project):
    content = build_workbook([["Case", "Q", "Use"], ["A", "a", "y", "=1/0"], ["B", "#REF!", "=A1"]])
    assert len(load_workbook_cases(project, content, "columns: {Case: name}")) == 2
    options = "columns: {Case: name, Q: inputs.q}, where: {Use: y}"
    assert "row 3, column C ('Use'): the formula" in run_failing_validate(project, content, options)


def test_vertically_merged_cell_fills_its_rows(project):
    rows = [*ROWS, ["C", "Other", "c"]]
    content = build_workbook(rows, lambda sheet: sheet.merge_cells("B2:B3"))
    cases = load_workbook_cases(project, content)
    assert [case["inputs"]["team"] for case in cases] == ["Billing", "Billing", "Other"]


def test_horizontally_merged_cell_is_refused(project):
    content = build_workbook(ROWS, lambda sheet: sheet.merge_cells("A2:C2"))
    stderr = run_failing_validate(project, content)
    assert "row 2, column B ('inputs.team'): the cell is merged with others, as A2:C2" in stderr


def test_overlapping_merges_are_refused(project):
    content = build_workbook(ROWS, lambda sheet: sheet.merge_cells("B2:B3"))
    merge_xml = b'<mergeCell ref="B2:B3" />'
    content = patch_part(content, merge_xml, merge_xml * 9)
    assert "merged cells overlap" in run_failing_validate(project, content)


def hide_row(sheet):
    sheet.row_dimensions[3].hidden = True


def filter_sheet(sheet):
    hide_row(sheet)
    sheet.auto_filter.ref = "A1:C3"
    sheet.auto_filter.add_filter_column(1, ["Billing"])


def filter_table(sheet):
    hide_row(sheet)
    auto_filter = AutoFilter("A1:C3")
    auto_filter.add_filter_column(1, ["Billing"])
    sheet.add_table(ExcelTable(displayName="Cases", ref="A1:C3", autoFilter=auto_filter))


def collapse_row(sheet):
    sheet.row_dimensions.group(3, 3, hidden=True)


@pytest.mark.parametrize("change_sheet", [filter_sheet, filter_table, collapse_row])
def test_filtered_or_collapsed_row_is_read(project, change_sheet):
    assert len(load_workbook_cases(project, build_workbook(ROWS, change_sheet))) == 2


def test_manually_hidden_row_is_refused(project):
    content = build_workbook(ROWS, hide_row)
    assert "row 3, column A ('name'): the row is hidden" in run_failing_validate(project, content)
    assert len(load_workbook_cases(project, content, "where: {inputs.team: billing}")) == 1


@pytest.mark.parametrize(("cell_range", "teams"), [("A1:C2", []), ("A1:C3", ["returns"])])
def test_manually_hidden_row_is_refused_in_filtered_sheet(project, cell_range, teams):
    def change_sheet(sheet):
        hide_row(sheet)
        sheet.auto_filter.ref = cell_range
        sheet.auto_filter.add_filter_column(1, ["Billing", *teams])

    stderr = run_failing_validate(project, build_workbook(ROWS, change_sheet))
    assert "row 3, column A ('name'): the row is hidden" in stderr


def build_custom_filter(*comparisons, is_and=False):
    return {"customFilters": CustomFilters(is_and, [CustomFilter(*item) for item in comparisons])}


@pytest.mark.parametrize(
    ("value", "condition", "expected_message"),
    [
        ("Returns", build_custom_filter(("equal", "b*")), ""),
        ("Returns", build_custom_filter(("equal", "b*"), ("equal", "*turn?")), "the row is hidden"),
        ("Returns", build_custom_filter(("notEqual", " ")), "the row is hidden"),
        (7, build_custom_filter(("greaterThan", "10")), ""),
        (7, build_custom_filter(("greaterThan", "1"), ("lessThan", "5"), is_and=True), ""),
        (12, build_custom_filter(("greaterThan", "10")), "the row is hidden"),
        (None, {"filters": Filters(blank=True)}, "the row is hidden"),
        (12, {"top10": Top10(val=1)}, "unevaluated-sheet-rule"),
        (date(2026, 1, 5), build_custom_filter(("lessThan", "5")), "unevaluated-sheet-rule"),
    ],
)
def test_hidden_row_is_compared_with_filter_condition(project, value, condition, expected_message):
    def add_filter(sheet):
        hide_row(sheet)
        sheet.auto_filter.ref = "A1:C3"
        sheet.auto_filter.filterColumn.append(FilterColumn(1, **condition))

    include_table(project, build_workbook([*ROWS[:2], ["B", value, "b"]], add_filter), "c.xlsx")
    assert (
        expected_message
        in project.run_cli(
            "validate", "--strict", expected_code=1 if expected_message else 0
        ).stderr
    )


def test_unevaluated_strikethrough_rule_is_a_warning(project):
    def add_rule(sheet):
        rule = FormulaRule(["LEN($B3)>5"], font=Font(strike=True))
        sheet.conditional_formatting.add("A3:C9", rule)

    assert len(load_workbook_cases(project, build_workbook(ROWS, add_rule))) == 2
    expected_message = (
        "c.xlsx:3:1: warning[unevaluated-sheet-rule]: evaluation 'B': a conditional format"
    )
    assert expected_message in project.run_cli("validate").stderr


def test_strikethrough_rule_that_refers_to_another_sheet_is_a_warning(project):
    extension_xml = (
        b'<extLst><ext xmlns:x14="urn:x14" xmlns:xm="urn:xm"><x14:conditionalFormattings>'
        b'<x14:conditionalFormatting><x14:cfRule type="expression"><xm:f>Retired!$A3</xm:f>'
        b"<x14:dxf><font><strike/></font></x14:dxf></x14:cfRule><xm:sqref>A3:C9</xm:sqref>"
        b"</x14:conditionalFormatting></x14:conditionalFormattings></ext></extLst></worksheet>"
    )
    content = patch_part(build_workbook(ROWS), b"</worksheet>", extension_xml)
    assert len(load_workbook_cases(project, content)) == 2
    assert "c.xlsx:3:1: warning[unevaluated-sheet-rule]" in project.run_cli("validate").stderr


def test_style_in_alternate_content_is_read_from_its_fallback(project):
    parts = unpack_parts(build_cell_workbook(0.15, "0%"))
    wrapper_xml = (
        rb'<mc:AlternateContent xmlns:mc="urn:mc"><mc:Choice Requires="hs"><xf numFmtId="2"/>'
        rb"</mc:Choice><mc:Fallback>\g<0></mc:Fallback></mc:AlternateContent>"
    )
    parts["xl/styles.xml"], replacement_count = re.subn(
        rb'<xf numFmtId="9".*?/>', wrapper_xml, parts["xl/styles.xml"]
    )
    assert replacement_count == 1
    assert load_workbook_cases(project, pack_parts(parts))[0]["inputs"] == {"a": "15%"}


def strike_row(sheet):
    for cell in sheet[3]:
        cell.font = Font(strike=True)


def test_struck_row_is_refused_unless_where_excludes_it(project):
    content = build_workbook(ROWS, strike_row)
    stderr = run_failing_validate(project, content)
    assert "c.xlsx:3:1: error: row 3, column A ('name'): text in" in stderr
    assert len(load_workbook_cases(project, content, "where: {inputs.team: billing}")) == 1


def test_case_merged_over_rows_is_refused(project):
    content = build_workbook(ROWS, lambda sheet: sheet.merge_cells("A2:A3"))
    assert "name is merged over several rows, as A2:A3" in run_failing_validate(project, content)


@pytest.mark.parametrize(
    ("formula", "expected_pattern"),
    [
        ('$B2="Retired"', "c.xlsx:3:1: .* strikes out the cell\n"),
        ('$B2<>"live"', "c.xlsx:3:1: .* strikes out the cell\n"),
        ("$C2", "c.xlsx:2:1: .* strikes out the cell\n"),
        ('$B2="never"', None),
    ],
)
def test_conditional_strikethrough_is_refused(project, formula, expected_pattern):
    def change_sheet(sheet):
        sheet.conditional_formatting.add("A2:C9", FormulaRule([formula], font=Font(strike=True)))
        sheet.conditional_formatting.add("A2:C9", FormulaRule(["TRUE"], font=Font(bold=True)))

    rows = [["name", "# status", "# done"], ["A", "live", True], ["B", "retired", False]]
    include_table(project, build_workbook(rows, change_sheet), "c.xlsx")
    if expected_pattern:
        assert re.search(expected_pattern, project.run_failing_cli("validate"))
    else:
        assert len(load_cases(project)) == 2


def test_conditional_strikethrough_of_whole_rows_is_refused(project):
    def add_rule(sheet):
        rule = FormulaRule(['$B2="Returns"'], font=Font(strike=True))
        sheet.conditional_formatting.add("A2:C9", rule)

    content = patch_part(build_workbook(ROWS, add_rule), b"A2:C9", b"2:9")
    assert "strikes out the cell" in run_failing_validate(project, content)


def test_repeated_row_number_is_refused(project):
    content = patch_part(build_workbook(ROWS), b'<row r="3"', b'<row r="2"')
    assert "repeats the row number 2" in run_failing_validate(project, content)


def test_commented_name_is_refused_unless_column_is_text(project):
    content = build_workbook([["name"], ["# Fax"]])
    assert "a table has no comments" in run_failing_validate(project, content)
    content = build_workbook([["name:text"], ["# Fax"]])
    assert load_workbook_cases(project, content) == [{"name": "# Fax"}]


def test_non_strict_read_skips_checks_added_after_0_2():
    def change_sheet(sheet):
        strike_row(sheet)
        sheet["C3"] = 46027
        sheet["C3"].number_format = "[$-107041E]d/m/yyyy"

    cases = parse_cases(build_workbook(ROWS, change_sheet), is_strict=False)
    assert cases[1]["inputs"]["q"] == "5/1/2026"


def convert_to_strict(name, content):
    for old_uri, new_uri in (
        (b"spreadsheetml/2006/main", b"spreadsheetml/main"),
        (b"officeDocument/2006/relationships", b"officeDocument/relationships"),
    ):
        content = content.replace(
            b"schemas.openxmlformats.org/" + old_uri, b"purl.oclc.org/ooxml/" + new_uri
        )
    return name, content


@pytest.mark.parametrize(
    "convert_part",
    [
        convert_to_strict,
        lambda name, content: (name.upper(), content),
        lambda name, content: (name, content.replace(b' s="0"', b' s=""')),
    ],
    ids=["strict", "uppercase part names", "empty style"],
)
def test_package_variant_reads_as_original(convert_part):
    content = LIBREOFFICE_CONTENT
    parts = unpack_parts(content)
    converted_parts = dict(convert_part(*part) for part in parts.items())
    assert converted_parts != parts
    assert parse_cases(pack_parts(converted_parts)) == parse_cases(content)


@pytest.mark.parametrize("title", ["Read me", "Start"])
def test_sheet_hint_names_sheet_with_cases(project, title):
    def change_sheet(sheet):
        sheet.parent.create_sheet(title, 0).append(["Fill in the next sheet."])

    assert "sheet: Sheet}" in run_failing_validate(project, build_workbook(ROWS, change_sheet))


def add_sheets(sheet):
    sheet.parent.create_sheet("Blank")
    second_sheet = sheet.parent.create_sheet("Second")
    for row in (["name"], ["Z"], ["Z"]):
        second_sheet.append(row)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "several sheets of c.xlsx contain data: 'Sheet', 'Second'"),
        ("sheet: Secnod", "did you mean 'Second'?"),
        ("sheet: Blank", "the sheet 'Blank' of c.xlsx is empty"),
        ("sheet: second", "c.xlsx:3:1 (sheet 'Second'): error:"),
    ],
)
def test_ambiguous_sheet_is_refused(project, options, message):
    assert message in run_failing_validate(project, build_workbook(ROWS, add_sheets), options)


def test_workbook_without_visible_data_is_refused(project):
    def add_hidden_sheet(sheet):
        sheet.parent.create_sheet("Draft").sheet_state = "hidden"

    assert "c.xlsx is empty" in run_failing_validate(project, build_workbook([]))
    content = build_workbook([], add_hidden_sheet)
    assert "but for hidden sheets: 'Draft'" in run_failing_validate(project, content)


def test_hidden_sheet_is_read_only_by_name(project):
    include_table(project, LIBREOFFICE_CONTENT, "c.xlsx", "sheet: Lists")
    assert "no field 'low', 'high'" in project.run_failing_cli("validate")


@pytest.mark.parametrize(
    "build_content",
    [
        lambda: b"name,inputs.a\nA,1\n",
        lambda: b"\xd0\xcf\x11\xe0 as a password leaves it",
        lambda: build_workbook(ROWS)[:-40],
        lambda: pack_parts({"mimetype": b"of another kind"}),
        lambda: patch_part(build_workbook(ROWS), b"</sheetData>", b""),
        lambda: patch_part(
            build_workbook(ROWS), b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet'
        ),
    ],
)
def test_invalid_workbook_is_refused(project, build_content):
    assert "is damaged, or is not an .xlsx workbook" in run_failing_validate(
        project, build_content()
    )


def test_git_lfs_pointer_is_refused(project):
    assert "git lfs pull" in run_failing_validate(project, b"version https://git-lfs")


def test_glob_skips_excel_lock_file(project):
    project.write_file("~$c.xlsx", b"owner")
    include_table(project, build_workbook(ROWS), "c.xlsx")
    project.replace_text("c.xlsx", "'*.xlsx'")
    assert len(load_cases(project)) == 2


def test_limits_apply_to_unpacked_workbook(project, monkeypatch):
    monkeypatch.setattr("uip_evalsync.sources.tables.workbook.package.MAX_FILE_BYTES", 100_000)
    monkeypatch.setattr("uip_evalsync.sources.tables.workbook.package._MAX_TAGS", 10_000)
    monkeypatch.setattr("uip_evalsync.sources.tables.workbook.MAX_PARSED_VALUES", 10_000)
    padded_content = patch_part(
        build_workbook(ROWS), b"<sheetData>", b"<sheetData>" + b" " * 100_000
    )
    assert "c.xlsx unpacks to more than" in run_failing_validate(project, padded_content)
    shared_content = patch_part(
        LIBREOFFICE_CONTENT,
        b"Whole",
        b"x" * 30_000,
        "xl/sharedStrings.xml",
    )
    parts = unpack_parts(shared_content)
    parts[SHEET_PART] = re.sub(rb't="s"><v>\d+', b't="s"><v>3', parts[SHEET_PART])
    assert "c.xlsx unpacks to more than" in run_failing_validate(project, pack_parts(parts))
    many_tags_content = patch_part(
        build_workbook(ROWS), b"<sheetData>", b"<sheetData>" + b"<a/>" * 10_000
    )
    assert "c.xlsx unpacks to more than 10,000 tags" in run_failing_validate(
        project, many_tags_content
    )
    wide_content = build_workbook(ROWS, lambda sheet: sheet.cell(1, 16_384, "stray"))
    assert "clear column XFD" in run_failing_validate(project, wide_content)


def test_unpacked_size_counts_toward_manifest_total(project, monkeypatch):
    monkeypatch.setattr("uip_evalsync.sources.includes.MAX_TOTAL_BYTES", 100_000)
    padded_content = patch_part(
        build_workbook(ROWS), b"<sheetData>", b"<sheetData>" + b" " * 100_000
    )
    assert "add up to more than" in run_failing_validate(project, padded_content)


FRAGMENTS = st.sampled_from(
    [
        *(b"", b"0", b"-1", b"1e999", b"nan", b"1e-320", b"9" * 30, b"2958466", b"60", b"A1:XFD9"),
        *(b"ZZZZ1", b"A0", b"B5:A1", b"A:B", b"3:9", b"s", b"d", b"e", b"str", b"inlineStr"),
        *(b"_xD800_", b"&#0;", b"<", b"../x", b"[", b"&quot;", b";", b"[h]", b"0.0E+0", b"\\"),
        *(b"%" * 200, b"s.0000000", b"[$-", b"2026-01-05T09:30", b"PT5M", b"hidden", b"name"),
    ]
) | st.text("0#?.,%;ymdhs[]\\_*@$-", max_size=8).map(str.encode)


@cache
def load_sample_parts():
    def change_sheet(sheet):
        filter_table(sheet)
        sheet.merge_cells("B2:B3")

    return unpack_parts(LIBREOFFICE_CONTENT), unpack_parts(build_workbook(ROWS, change_sheet))


@limit_examples(60)
@given(st.randoms(use_true_random=True), st.lists(FRAGMENTS, min_size=1, max_size=4))
def test_corrupt_workbook_loads_or_raises_evalsync_error(rng, fragments):
    parts = dict(rng.choice(load_sample_parts()))
    names = [SHEET_PART] * 4 + [name for name in parts if re.search("^xl/(?!theme)|rels", name)]
    for fragment in fragments:
        name = rng.choice(names)
        pattern = rng.choice([rb'="([^"]*)"', rb">([^<]+)<", rb"(<[^<>]*/>)", rb'Code="([^"]*)"'])
        if matches := list(re.finditer(pattern, parts[name])):
            start, end = rng.choice(matches).span(1)
            parts[name] = parts[name][:start] + fragment + parts[name][end:]
    content = bytearray(pack_parts(parts))
    if rng.random() < 0.2:
        content[rng.randrange(len(content))] = rng.randrange(256)
    try:
        cases = parse_cases(bytes(content))
    except EvalsyncError as error:
        assert "c.xlsx" in str(error)
    else:
        assert all(type(case["name"]) is str and case["name"].encode() for case in cases)
