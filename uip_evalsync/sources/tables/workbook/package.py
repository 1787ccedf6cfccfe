"""Read and replace the parts of an .xlsx file, which is a ZIP archive of XML files."""

import posixpath
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from io import BytesIO
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError, fromstring
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from openpyxl.utils.cell import range_boundaries

from uip_evalsync.sources.file_system import UnusableFileError
from uip_evalsync.sources.limits import MAX_FILE_BYTES

XML_TRUE = ("1", "true")
_MAX_TAGS = 10_000_000
# What zipfile, the XML parser and the conversion of attributes raise for a damaged file.
_CORRUPTION_ERRORS = (
    *(BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ParseError),
    *(ArithmeticError, LookupError, TypeError, ValueError),
)


class Package:
    """The archive `content`. Part names are case-insensitive, so this class uses lowercase."""

    def __init__(self, name: str, content: bytes) -> None:
        self.name = name
        self._archive = ZipFile(BytesIO(content))
        self._parts = {part.filename.lower(): part for part in self._archive.infolist()}
        self.size = sum(part.file_size for part in self._archive.infolist())
        self.check_size(self.size)
        if not (main_parts := self.find_related_parts("", "officeDocument")):
            raise BadZipFile("it has no workbook part")
        self.main_part = next(iter(main_parts.values()))
        self.root = fromstring(self.read_part(self.main_part))
        self.sheet_parts: dict[str, str] = {}
        """The part name of each worksheet by its title. Chart and macro sheets are omitted."""
        self.hidden_titles: list[str] = []
        part_names = self.find_related_parts(self.main_part, "worksheet")
        for sheet in self.root.iterfind("{*}sheets/{*}sheet"):
            attributes = {key.rpartition("}")[2]: value for key, value in sheet.items()}
            if part_name := part_names.get(attributes.get("id", "")):
                self.sheet_parts[attributes["name"]] = part_name
                if attributes.get("state", "visible") != "visible":
                    self.hidden_titles.append(attributes["name"])
        if not self.sheet_parts:
            raise BadZipFile("it has no sheet that can be read")

    def check_size(self, size: int) -> None:
        """Raise UnusableFileError if `size`, in unpacked bytes, exceeds the limit."""
        if size > MAX_FILE_BYTES:
            limit = f"the limit of {MAX_FILE_BYTES // 10**6} MB"
            raise build_size_error(f"{self.name} unpacks to more than {limit}")

    def read_part(self, part_name: str) -> bytes:
        """Return the content of `part_name`. Reject XML entities, whose expansion is unbounded."""
        if not (part := self._parts.get(part_name)):
            raise BadZipFile(f"the part {part_name} is missing")
        if part.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadZipFile(f"{part_name} uses a compression method that Excel does not read")
        with self._archive.open(part) as stream:
            content = stream.read(part.file_size + 1)
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise BadZipFile("a part declares XML entities")
        if content.count(b"<") > _MAX_TAGS:
            raise build_size_error(f"{self.name} unpacks to more than {_MAX_TAGS:,} tags")
        return content

    def find_related_parts(self, part_name: str, relationship_type: str) -> dict[str, str]:
        """Return the targets of `part_name` ("" is the package) by relationship id.

        `relationship_type` is the last segment of the type's URI, which Strict Open XML shares.
        """
        directory, file_name = posixpath.split(part_name)
        relationships_name = posixpath.join(directory, "_rels", f"{file_name}.rels")
        targets = {}
        if relationships_name in self._parts:
            for element in fromstring(self.read_part(relationships_name)):
                if element.get("Type", "").endswith(f"/{relationship_type}"):
                    path = posixpath.join("/", directory, unquote(element.get("Target", "")))
                    targets[element.get("Id", "")] = posixpath.normpath(path).lstrip("/").lower()
        return targets

    def parse_related_parts(self, part_name: str, relationship_type: str) -> list[Element]:
        part_names = self.find_related_parts(part_name, relationship_type).values()
        return [_parse_part(self.read_part(name)) for name in part_names]

    def replace_parts(self, parts: Mapping[str, bytes]) -> bytes:
        """Return a copy of the archive in which `parts` have new content."""
        stream = BytesIO()
        with ZipFile(stream, "w") as archive:
            for part in self._archive.infolist():
                content = parts.get(part.filename.lower()) or self._archive.read(part)
                archive.writestr(copy(part), content)
        return stream.getvalue()


def _parse_part(content: bytes) -> Element:
    """Parse `content`, and replace each `AlternateContent` with its `Fallback` (ECMA-376 part 3).

    Hancom Office wraps styles in it. Skipping one would shift the ids of all that follow.
    """
    root = fromstring(content)
    if b"AlternateContent" in content:
        for parent in root.findall(".//{*}AlternateContent/.."):
            children = []
            for child in parent:
                is_wrapper = child.tag.endswith("}AlternateContent")
                children += child.findall("{*}Fallback/*") if is_wrapper else [child]
            parent[:] = children
    return root


@contextmanager
def report_corruption(name: str) -> Iterator[None]:
    """Convert the errors that the damaged workbook `name` causes into UnusableFileError."""
    try:
        yield
    except _CORRUPTION_ERRORS as error:
        message = f"{name} is damaged, or is not an .xlsx workbook ({error!s:.80})"
        hint = 'in Excel, File > Save As > "Excel Workbook (.xlsx)", with no password'
        raise UnusableFileError(message, hint) from None


def build_size_error(message: str) -> UnusableFileError:
    return UnusableFileError(message, "keep the cases in a separate workbook, or split them")


def parse_range(reference: str) -> tuple[int, int, int, int]:
    """Return the 1-based left, top, right and bottom of `reference`. An unbounded side is 0."""
    left, top, right, bottom = (int(bound or 0) for bound in range_boundaries(reference))
    return left, top, right, bottom
