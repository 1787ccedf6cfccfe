"""The dependency graph of a workbook's formulas. An unresolved reference depends on all cells."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from io import BytesIO
from itertools import chain
from typing import NamedTuple
from xml.etree.ElementTree import iterparse

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError

from uip_evalsync.sources.tables.workbook.package import Package, parse_range

_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")
_COMPUTED_REFERENCE = re.compile(r"\b(INDIRECT|OFFSET)\(|:[\w.]+\(|\):", re.IGNORECASE)
_ROW_LIMIT = 2**20
_ANY_CELL = "*"  # not a valid reference, so it resolves to every cell


class Area(NamedTuple):
    """A rectangular range of cells in the sheet `part_name`."""

    part_name: str
    left: int
    top: int
    right: int
    bottom: int
    """Bounds are 1-based and inclusive. 0 means unbounded."""

    @classmethod
    def from_reference(cls, part_name: str, reference: str) -> Area:
        return cls(part_name, *parse_range(reference))

    @property
    def row_mask(self) -> int:
        """An integer with a bit set for each row. It is negative if `bottom` is unbounded."""
        top = min(self.top, _ROW_LIMIT)
        end_bit = 2 << self.bottom if 0 < self.bottom < _ROW_LIMIT else 0
        return end_bit - (1 << top)


class CellSet:
    """The cells of `areas`, as a row mask for each sheet and column. Column 0 is every column."""

    def __init__(self, areas: Iterable[Area]) -> None:
        self._masks: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        self._add_areas(areas)

    def has_overlap(self, area: Area) -> bool:
        """Return whether any cell of `area` is in the set."""
        masks, row_mask = self._masks[area.part_name], area.row_mask
        columns = (0, *range(area.left, area.right + 1)) if area.left else masks
        return any(masks.get(column, 0) & row_mask for column in columns)

    def apply_rules(self, rules: list[tuple[list[Area], list[Area]]]) -> None:
        """Add the targets of each of `rules` whose sources overlap the set, to a fixed point."""
        previous_count = None
        while len(rules) != previous_count:
            previous_count = len(rules)
            pending_rules, rules = rules, []
            # Alternating the direction resolves an upward or a downward chain in two passes.
            for sources, targets in reversed(pending_rules):
                if any(map(self.has_overlap, sources)):
                    self._add_areas(targets)
                else:
                    rules.append((sources, targets))

    def _add_areas(self, areas: Iterable[Area]) -> None:
        for area in areas:
            for column in range(area.left, area.right + 1):
                self._masks[area.part_name][column] |= area.row_mask


class FormulaGraph:
    """The areas that each formula in `package` reads and writes."""

    def __init__(self, package: Package) -> None:
        self._parts = {title.casefold(): name for title, name in package.sheet_parts.items()}
        self._names: dict[str, list[Area]] = defaultdict(list)
        self.column_names: set[str] = set()
        """The table columns that formulas refer to by name, case-folded."""
        self._read_names(package)
        self._inputs: dict[Area, list[Area]] = {}
        """The areas that each formula reads, by its output area."""
        for part_name in self._parts.values():
            if _FORMULA_TAG.search(xml := package.read_part(part_name)):
                self._read_formulas(xml, part_name)
        self.formula_cells = CellSet(self._inputs)

    def find_precedents(self, areas: Iterable[Area]) -> CellSet:
        """Return the cells that the formulas in `areas` depend on, directly or indirectly."""
        formulas = filter(CellSet(areas).has_overlap, self._inputs)
        precedents = CellSet({area for formula in formulas for area in self._inputs[formula]})
        precedents.apply_rules([([formula], inputs) for formula, inputs in self._inputs.items()])
        return precedents

    def find_dependents(self, areas: Iterable[Area]) -> list[Area]:
        """Return the formulas that depend on `areas`, directly or indirectly."""
        cells = CellSet(areas)
        cells.apply_rules([(inputs, [formula]) for formula, inputs in self._inputs.items()])
        return list(filter(cells.has_overlap, self._inputs))

    def _read_names(self, package: Package) -> None:
        """Record the areas of the tables, table columns and defined names of `package`."""
        for part_name in self._parts.values():
            for table in package.parse_related_parts(part_name, "table"):
                area = Area.from_reference(part_name, table.attrib["ref"])._replace(bottom=0)
                name = table.get("displayName", "").casefold()
                self._names[name].append(area)
                for left, column in enumerate(table.iterfind("{*}tableColumns/*"), area.left):
                    key = f"{name}[{column.get('name', '').casefold()}]"
                    self._names[key].append(area._replace(left=left, right=left))
        for element in package.root.iterfind("{*}definedNames/*"):
            name = element.get("name", "").casefold()
            for operand in _list_operands(element.text or ""):
                self._names[name] += self._resolve_operand(operand, "", 0)

    def _read_formulas(self, xml: bytes, part_name: str) -> None:
        """Record the inputs of each formula in `xml`, the content of the sheet `part_name`."""
        shared_formulas: dict[str | None, tuple[list[str], Area]] = {}
        for _, cell in iterparse(BytesIO(xml)):
            if cell.tag.endswith("}row"):
                cell.clear()
            if not cell.tag.endswith("}c") or (formula := cell.find("{*}f")) is None:
                continue
            operands = _list_operands(formula.text or "")
            # The `ref` of an array formula or a data table is its output range.
            reference = formula.get("ref") if formula.get("t") != "shared" else None
            area = Area.from_reference(part_name, reference or cell.get("r", "A1"))
            if formula.get("t") == "shared":
                operands, origin = shared_formulas.setdefault(formula.get("si"), (operands, area))
                operands = [_shift_operand(operand, origin, area) for operand in operands]
            targets = (self._resolve_operand(operand, part_name, area.top) for operand in operands)
            self._inputs[area] = list(chain.from_iterable(targets))

    def _resolve_operand(self, operand: str, part_name: str, row_number: int) -> list[Area]:
        """Return the areas that `operand` of a formula in the row `row_number` may refer to."""
        title, _, target = operand.casefold().rpartition("!")
        name = target.partition("[")[0]
        if name in self._names:
            columns = re.findall(r"\[([^][#][^][]*)\]", target)
            self.column_names.update(columns)
            column_key = f"{name}[{'|'.join(columns)}]"
            areas = self._names.get(column_key) or self._names[name]
            if "[#this row]" in target:
                return [area._replace(top=row_number, bottom=row_number) for area in areas]
            return areas
        try:
            sheet = self._parts[title.strip("'").replace("''", "'")] if title else part_name
            if sheet:
                return [Area.from_reference(sheet, target)]
        except KeyError, ValueError:
            pass
        return [Area(sheet, 0, 0, 0, 0) for sheet in self._parts.values()]


@lru_cache
def _list_operands(formula: str) -> list[str]:
    """Return the references and names in `formula`, with `_ANY_CELL` if one is computed."""
    try:
        tokens = Tokenizer(f"={formula}").items
    except TokenizerError, IndexError:
        return [_ANY_CELL]
    operands = [token.value for token in tokens if token.subtype == Token.RANGE]
    return [*operands, _ANY_CELL] if _COMPUTED_REFERENCE.search(formula) else operands


def _shift_operand(operand: str, origin: Area, target: Area) -> str:
    """Return `operand` of the formula at `origin`, translated for a copy at `target`."""
    try:
        offsets = target.top - origin.top, target.left - origin.left
        return operand if "[" in operand else Translator.translate_range(operand, *offsets)
    except TranslatorError:
        return _ANY_CELL
