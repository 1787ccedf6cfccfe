"""Random mutations of file contents and of JSON values."""

from copy import deepcopy

from hypothesis import strategies as st

_FRAGMENTS = (
    *" \t\n\r\0\x1b\x85\ufeff\u2028é\U0001f600#:-?'\"\\|>!&*%@,;.[]{}~=/0",
    *("\n  ", "\n    ", "\n- ", ": ", "---\n", "...\n", "<<: ", "? ", "%YAML 1.1\n", "<<<<<<< a\n"),
    *("&a ", "*a", "*base", "!!binary ", "!!python/object:os.system ", "!%ff ", "! ", "|+9\n"),
    *("!var ", "!var model", "!text ", "!include ", "!include suite.evalsync.yaml", "**", "[!"),
    *("!text ../outside.txt", "!text .env", "!include ../*", "cases/", "cases.csv", "more.yaml"),
    *("null", "true", "false", "[]", "{}", '""', "-1", "1e999", "1.0", "NaN", "9" * 4400),
    *("\\ud800", '"\\ud800"', '"\\0"', "\\u0000", "[" * 120, "{a: " * 120, "a" * 5000, "a." * 120),
    *("name", "inputs", "evaluations", "evaluators", "schedule", "simulations", "renamedFrom"),
    *("vars", "environments", "evaluationCriterias", "evaluatorRefs", "exclude", ":json"),
)
_INDEXES = st.integers(0, 2**16)
_INSERTIONS = st.sampled_from([text.encode() for text in _FRAGMENTS]) | st.binary(max_size=3)
BYTE_EDITS = st.tuples(
    st.sampled_from(
        ("insert", "overwrite", "value", "value", "copy line", "delete line", "truncate")
    ),
    _INDEXES,
    _INDEXES,
    _INSERTIONS,
)
_JSON_VALUES = st.recursive(
    st.sampled_from((None, True, 0, -1, 1.5, float("nan"), "", "delete", "create", "\ud800\x1b")),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.text(max_size=2), children, max_size=2)
    ),
    max_leaves=3,
)
JSON_MUTATIONS = st.tuples(
    st.sampled_from(("set", "delete", "copy")), _INDEXES, _INDEXES, _JSON_VALUES
)


def mutate_bytes(content, edit):
    """Return `content` with `edit`, an example of BYTE_EDITS, applied."""
    operation, target_index, source_index, fragment = edit
    if operation in ("insert", "overwrite", "truncate"):
        start = target_index % (len(content) + 1)
        lengths = {"insert": 0, "overwrite": source_index % 12, "truncate": len(content)}
        return content[:start] + fragment + content[start + lengths[operation] :]
    lines = content.split(b"\n")
    line_index = target_index % len(lines)
    if operation == "value":
        lines[line_index] = lines[line_index].partition(b": ")[0] + b": " + fragment
    elif operation == "copy line":
        lines.insert(line_index, lines[source_index % len(lines)])
    else:
        del lines[line_index]
    return b"\n".join(lines)


def mutate_json(document, mutation):
    """Set or delete one value in `document`, or overwrite it with another of its values."""
    operation, target_index, source_index, value = mutation
    if members := list(_walk_members(document)):
        (parent, key), (source, source_key) = (
            members[index % len(members)] for index in (target_index, source_index)
        )
        if operation == "delete":
            del parent[key]
        else:
            parent[key] = deepcopy(value if operation == "set" else source[source_key])


def _walk_members(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _walk_members(value[key])
