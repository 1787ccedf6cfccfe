"""Build CSV files and workbooks for tests, and load their cases."""

import csv
import io
from contextlib import chdir
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook

from uip_evalsync import api
from uip_evalsync.errors import Location
from uip_evalsync.sources.source import Source
from uip_evalsync.sources.tables import Table
from uip_evalsync.sources.tables.delimited import read_delimited_grid
from uip_evalsync.sources.tables.options import IncludeOptions
from uip_evalsync.sources.tree import Tree

SHEET_PART = "xl/worksheets/sheet1.xml"


def format_csv(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return stream.getvalue()


def build_workbook(rows, change_sheet=lambda sheet: None):
    """Return the bytes of a workbook with `rows`, after calling `change_sheet` with their sheet."""
    workbook = Workbook()
    for row in rows:
        workbook.active.append(row)
    change_sheet(workbook.active)
    stream = io.BytesIO()
    workbook.save(stream)
    return stream.getvalue()


def unpack_parts(content):
    with ZipFile(io.BytesIO(content)) as package:
        return {name: package.read(name) for name in package.namelist()}


def pack_parts(parts):
    stream = io.BytesIO()
    with ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as package:
        for name, part_content in parts.items():
            package.writestr(name, part_content)
    return stream.getvalue()


def patch_part(content, old_xml, new_xml, part_name=SHEET_PART):
    parts = unpack_parts(content)
    assert old_xml in parts[part_name]
    return pack_parts(parts | {part_name: parts[part_name].replace(old_xml, new_xml)})


def include_table(project, content, name="cases.csv", options=""):
    project.write_file(name, content if type(content) is bytes else content.encode())
    target = f"{{file: {name}, {options}}}" if options else name
    project.write_manifest(f"evalSets: [{{name: S, evaluations: !include {target} }}]")


def load_cases(project):
    with chdir(project.directory):
        [manifest] = api.load()
    return [case.declaration for case in manifest.suite.eval_sets[0].evaluations]


def build_options(name, **options):
    return IncludeOptions(name, lambda _: Location("manifest"), **options)


def read_table(text, tree=None, name="cases.csv", **options):
    options = build_options(name, **options)
    table = Table(read_delimited_grid(Source(name, text), options), options)
    table.read_cases(tree or Tree())
    return table
