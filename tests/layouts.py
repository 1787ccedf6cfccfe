"""Random manifests, in every style and with every kind of sharing, and random live edits."""

import csv
import io
import json
from copy import deepcopy

from sheets import build_workbook
from uip_evalsync.sources.edit.formatting import format_inline
from workspace import HEADER, MANIFEST

LONG_TEXT = "word " * 30 + "end"
TEXTS = (
    "plain", "two words", "no", "007", "1.10", "", " padded ", "a: b", "a #b", "it's", 'say "hi"',
    "=1+1", "-", "x, y", "[1]", "{a}", "*star", "null", "é😀", "tab\there", "\u2028", "a\rb",
    "line\nbreak", "ends\n", "blank\n\nline\n\n", " lead\nx", "# hash\n- dash\n", "oui\xa0!\nnon",
    LONG_TEXT,
)  # fmt: skip
CRITERIA = "evaluationCriterias"
KEYS = ("q", "a", "tone", "n", "odd key", "on", "a.b")
CASE_FORMATS = ("inline", "inline", "yaml", "json", "jsonl", "csv", "tsv", "xlsx", "shared")


def generate_value(rng, depth=0):
    random_value = rng.random()
    if random_value < 0.6 or depth > 1:
        return rng.choice(TEXTS)
    if random_value < 0.75:
        return rng.choice((0, 1, -2.5, 1e22, True, False, None))
    if random_value < 0.87:
        return [generate_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return generate_mapping(rng, depth + 1)


def generate_mapping(rng, depth=0):
    return {key: generate_value(rng, depth) for key in rng.sample(KEYS, rng.randrange(4))}


def mutate_value(rng, value, required_keys=()):
    """Return a copy of `value` with one member replaced, added, removed or moved, at any depth."""
    parent = value = json.loads(json.dumps(value))
    while True:
        keys = list(parent) if type(parent) is dict else list(range(len(parent)))
        key = rng.choice(keys) if keys else None
        if keys and type(parent[key]) in (dict, list) and rng.random() < 0.7:
            parent, required_keys = parent[key], ()
            continue
        random_value = rng.random()
        if keys and random_value < 0.2 and type(parent) is list:
            rng.shuffle(parent)
        elif keys and random_value < 0.6:
            parent[key] = generate_value(rng)
        elif keys and random_value < 0.8 and key not in required_keys:
            del parent[key]
        elif type(parent) is dict:
            parent[rng.choice(KEYS)] = generate_value(rng)
        else:
            parent.insert(rng.randint(0, len(parent)), generate_value(rng))
        return value


class YamlGenerator:
    """Formats one YAML file. Each comment is unique, so that its loss can be detected."""

    def __init__(self, rng, tags=()):
        self.rng = rng
        self.tags = tags
        self.mapping_indent = rng.choice((2, 2, 3, 4))
        self.list_indent = rng.choice((0, self.mapping_indent))
        self.anchors = {dict: [], list: [], str: []}
        self.counter = 0

    def generate_comment(self):
        self.counter += 1
        return f"  # note {self.counter}." if self.rng.random() < 0.2 else ""

    def format_entry(self, indicator, value, indent):
        """Return the lines of `indicator`, a key with its colon or a dash, and of `value`."""
        rng, prefix = self.rng, " " * indent + indicator
        value_type = type(value) if type(value) in (dict, list) else str
        if self.anchors[value_type] and rng.random() < 0.3:
            return [f"{prefix} *{rng.choice(self.anchors[value_type])}{self.generate_comment()}"]
        if value_type is str and self.tags and rng.random() < 0.2:
            return [f"{prefix} {rng.choice(self.tags)}{self.generate_comment()}"]
        self.counter += 1
        anchor = f"a{self.counter}" if rng.random() < 0.2 else None
        prefix += f" &{anchor}" if anchor else ""
        if value_type is str or not value or rng.random() < 0.3:
            lines = self._format_inline(prefix, value, indent)
        else:
            lines = self._format_block(prefix, value, indent, indicator == "-" and not anchor)
        if anchor:
            self.anchors[value_type].append(anchor)
        return lines

    def format_case(self, case, indent):
        indentation = " " * indent
        lines = [f"{indentation}# about {case['name']}."] * (self.rng.random() < 0.3)
        lines.append(f"{indentation}- name: {case['name']}")
        lines += [f"{indentation}  tags: [smoke]", f"{indentation}  knownFailure: flaky"][
            : self.counter % 3
        ]
        for key in ("inputs", "expectedOutput"):
            lines += self.format_entry(f"{key}:", case[key], indent + 2)
        if self.rng.random() < 0.3:
            lines.append(f"{indentation}  {CRITERIA}:")
            lines += self.format_entry("E0:", generate_mapping(self.rng), indent + 4)
        return lines + [""] * (self.rng.random() < 0.3)

    def _format_inline(self, prefix, value, indent):
        random_value = self.rng.random()
        if value in ("line\nbreak", "ends\n", "two words", LONG_TEXT) and random_value < 0.7:
            header = self.rng.choice("|>") + ("" if value.endswith("\n") else "-")
            body = [" " * (indent + self.mapping_indent) + line for line in value.splitlines()]
            return [f"{prefix} {header}{self.generate_comment()}", *body]
        if value is None and random_value < 0.5:
            return [prefix + self.generate_comment()]
        if type(value) is list and value and random_value < 0.3:
            indentation = " " * (indent + 2)
            items = [
                f"{indentation}{format_inline(item)},{self.generate_comment()}" for item in value
            ]
            return [f"{prefix} [", *items, f"{indentation[1:]}]"]
        text = json.dumps(value, ensure_ascii=False) if random_value < 0.3 else format_inline(value)
        return [f"{prefix} {text}{self.generate_comment()}"]

    def _format_block(self, prefix, value, indent, is_compact):
        indent_width = self.mapping_indent if type(value) is dict else self.list_indent
        indent += 2 if prefix.lstrip().startswith("-") else indent_width
        lines = []
        if type(value) is dict and self.anchors[dict] and self.rng.random() < 0.3:
            lines.append(f"{' ' * indent}<<: *{self.rng.choice(self.anchors[dict])}")
        for key, member in value.items() if type(value) is dict else enumerate(value):
            indicator = f"{format_inline(key)}:" if type(value) is dict else "-"
            lines += self.format_entry(indicator, member, indent)
        if is_compact:
            return [f"{prefix} {lines[0].lstrip()}", *lines[1:]]
        return [prefix + self.generate_comment(), *lines]


class RandomLayout:
    """`files` has the content of each file, and `case_lines` the lines of each evaluation."""

    def __init__(self, rng, case_formats=CASE_FORMATS):
        self.rng = rng
        self._case_formats = case_formats
        self.files = {"text.md": "A text\nof its own\n"}
        self.case_lines = {}
        self.environment = "prod" if rng.random() < 0.5 else None
        self._generator = YamlGenerator(rng, ("!var one", "!var two", "!text text.md"))
        self._included_names = []
        lines = [HEADER.rstrip(), "vars: {one: first, two: {deep: [1, 2]}}"]
        if self.environment:
            prod_variables = rng.choice(("", "{}", "{one: own}"))
            lines += ["environments:", "  dev: {two: other}", f"  prod: {prod_variables}".rstrip()]
        lines += self._generator.format_entry("x-shared:", generate_mapping(rng), 0)
        lines.append("evaluators:")
        for name in ("E0", "E1"):
            lines += [f"- name: {name}", "  evaluatorTypeId: uipath-exact-match"]
            lines += self._generator.format_entry("evaluatorConfig:", generate_mapping(rng), 2)
        lines.append("evalSets:")
        for index in range(rng.randint(1, 3)):
            lines += self._format_set(f"S{index}")
        self.files[MANIFEST] = "\n".join(lines) + "\n"

    def write_files(self, project):
        rng = self.rng
        for name, content in self.files.items():
            if type(content) is str:
                text = content.rstrip("\n") if rng.random() < 0.2 else content
                text = text.replace("\n", rng.choice(("\n", "\r\n")))
                project.write_file(name, (rng.choice(("", "\ufeff")) + text).encode())
            else:
                project.write_file(name, content)

    def _format_set(self, name):
        rng, lines = self.rng, [f"- name: {name}"]
        refs = (["  evaluatorRefs: [E0]"], ["  evaluatorRefs:", "  - E1", "  - E0"])
        lines += rng.choice(refs)
        if rng.random() < 0.4:
            lines += ["  defaults:", "    inputs: {kept: 1}"]
            lines += self._generator.format_entry("expectedOutput:", {"tone": "kind"}, 4)
        cases = [
            {
                "name": f"{name}c{index}",
                "inputs": generate_mapping(rng),
                "expectedOutput": generate_mapping(rng),
                "expectedBehavior": "applied",
            }
            for index in range(rng.randint(1, 4))
        ]
        case_format = rng.choice(self._case_formats)
        if case_format == "inline" or (case_format == "shared" and not self._included_names):
            indent = 2 + self._generator.list_indent
            return [*lines, "  evaluations:", *self._format_yaml(self._generator, cases, indent)]
        if case_format != "shared":
            self._included_names.append(f"cases/{name}.{case_format}")
            self.files[self._included_names[-1]] = self._format_file(case_format, cases)
        return [*lines, f"  evaluations: !include {self._included_names[-1]}"]

    def _format_yaml(self, generator, cases, indent):
        self.case_lines |= {case["name"]: generator.format_case(case, indent) for case in cases}
        return [line for case in cases for line in self.case_lines[case["name"]]]

    def _format_file(self, case_format, cases):
        rng = self.rng
        if case_format == "yaml":
            generator = YamlGenerator(rng, ("!var one", "!text ../text.md"))
            return "\n".join(self._format_yaml(generator, cases, 0)) + "\n"
        if case_format == "json":
            return json.dumps(cases, indent=rng.choice((None, 2, "\t"))) + "\n"
        if case_format == "jsonl":
            separators = rng.choice((None, (",", ":")))
            lines = {case["name"]: json.dumps(case, separators=separators) for case in cases}
            self.case_lines |= {name: [line] for name, line in lines.items()}
            return "".join(f"{line}\n" for line in lines.values())
        rows = [["name", "inputs.q", "expectedOutput.a:json", "tags", "# note"]]
        for case in cases:
            input_text = rng.choice(("plain", "x; y", "", "it's")) if rows[1:] else "plain"
            rows.append([case["name"], input_text, rng.choice(("1", '"a"', "")), "smoke", "keep"])
        if case_format == "xlsx":
            return build_workbook(rows)
        text = io.StringIO()
        delimiter = ";" if case_format == "csv" else "\t"
        csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
        return text.getvalue()


def _sort_rows(service, kind):
    """Return the rows of `kind` by name, since an apply creates them in any order."""
    set_names = {row["id"]: row["name"] for row in service.list_rows("evalSets")}
    rows = service.list_rows(kind)
    return sorted(rows, key=lambda row: (set_names.get(row.get("evalSetId")), row["name"]))


def edit_randomly(rng, service):
    """Edit some objects of `service`, and return the names of the affected evaluations."""
    edited_names = set()
    evaluator = rng.choice(_sort_rows(service, "evaluators"))
    eval_set = rng.choice(_sort_rows(service, "evalSets"))
    if rng.random() < 0.2:
        config = mutate_value(rng, evaluator["evaluatorConfig"])
        service.edit_row(evaluator, evaluatorConfig=config | {"name": evaluator["name"]})
    elif rng.random() < 0.2:
        service.edit_row(evaluator, name="Renamed")
        rows = service.list_rows("evaluations")
        edited_names |= {row["name"] for row in rows if row.get(CRITERIA)}
    if rng.random() < 0.2:
        rows = _sort_rows(service, "evaluators")
        refs = [row["externalId"] for row in rows if rng.random() < 0.5]
        service.edit_row(eval_set, evaluatorRefs=refs, description=rng.choice(TEXTS))
    for index in range(rng.randint(1, 5)):
        if not (rows := _sort_rows(service, "evaluations")):
            break
        row, random_value = rng.choice(rows), rng.random()
        edited_names.add(row["name"])
        if random_value < 0.1:
            criteria = {evaluator["id"]: rng.choice((None, generate_mapping(rng)))}
            service.edit_row(row, **{CRITERIA: rng.choice((None, criteria))})
        elif random_value < 0.65:
            field = rng.choice(("inputs", "expectedOutput"))
            old_value = row[field] or {}
            new_value = mutate_value(rng, old_value, required_keys=("kept",))
            equal_rows = [other_row for other_row in rows if (other_row[field] or {}) == old_value]
            for edited_row in equal_rows if rng.random() < 0.4 else [row]:
                edited_names.add(edited_row["name"])
                service.edit_row(edited_row, **{field: deepcopy(new_value)})
        elif random_value < 0.8:
            service.add_row(
                "evaluations",
                evalSetId=row["evalSetId"],
                name=f"new {index}",
                inputs={"kept": 1, **generate_mapping(rng)},
                expectedOutput=generate_mapping(rng),
            )
        elif random_value < 0.9:
            service.edit_row(row, name=f"renamed {index}")
        else:
            service.remove_row("evaluations", row)
    return edited_names
