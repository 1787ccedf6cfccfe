"""The ownership rule in isolation, without git. Times are in seconds, and commits newest first."""

from datetime import UTC, datetime
from typing import NamedTuple

import pytest

from uip_evalsync.model.plans import Edit, EditCause
from uip_evalsync.sync.plan.ownership.rule import (
    CommitInfo,
    Declaration,
    FieldSearch,
    ObjectSearch,
)

CHANGED_EDITS = [Edit(("a",), EditCause.CHANGED, False)]
CONFLICTING_CHANGED_EDITS = [Edit(("a",), EditCause.CHANGED, True)]
RESTORED_EDITS = [Edit(("a",), EditCause.RESTORED, False)]
CONFLICTING_RESTORED_EDITS = [Edit(("a",), EditCause.RESTORED, True)]


class Commit(NamedTuple):
    """The arguments of `ObjectSearch.add_commit`."""

    info: CommitInfo
    declarations: list
    is_after_record: bool


def build_field(live_value, *, fingerprint=None, name="a"):
    """Return a search for `live_value`, which the plan overwrites only if `name` is "a"."""
    desired_value = "new" if name == "a" else live_value
    return FieldSearch(
        (name,),
        live_value,
        desired_value,
        fingerprint,
        fingerprint == live_value,
        desired_value != live_value,
    )


def build_commit(seconds, *, is_mainline=True, is_after_record=True, **values):
    declaration = Declaration(frozenset(values), {(name,): item for name, item in values.items()})
    time = datetime.fromtimestamp(seconds, UTC)
    return Commit(CommitInfo("", time, time, is_mainline), [declaration], is_after_record)


def search_commits(fields, commits, written_at=None):
    """Return the edits, and how many of `commits` were read. A value is its own fingerprint."""
    written_at = written_at and datetime.fromtimestamp(written_at, UTC)
    search = ObjectSearch(fields, written_at, lambda _, value: value)
    read_count = 0
    while search.is_open and read_count < len(commits):
        search.add_commit(*commits[read_count])
        read_count += 1
    return search.list_edits(), read_count


HISTORY = [build_commit(30, a="new"), build_commit(10, a="old"), build_commit(5, a="oldest")]


@pytest.mark.parametrize(
    ("live_value", "fingerprint", "written_at", "expected"),
    [
        ("old", "old", None, ([], 0)),
        ("old", "old", 20, ([], 2)),
        ("old", "old", 40, (RESTORED_EDITS, 1)),
        ("old", None, None, ([], 2)),
        ("old", None, 10, ([], 2)),
        ("old", None, 31, ([], 2)),  # a commit's time is truncated to the second
        ("old", None, 32, (RESTORED_EDITS, 2)),
        ("edited", None, 40, (CHANGED_EDITS, 3)),
        ("edited", None, 30, (CHANGED_EDITS, 3)),
        ("edited", None, 20, (CONFLICTING_CHANGED_EDITS, 3)),
        ("edited", "new", 40, (CHANGED_EDITS, 1)),
        ("old", "oldest", None, ([], 2)),
        ("oldest", "old", None, (CONFLICTING_CHANGED_EDITS, 2)),
    ],
)
def test_value_is_classified_with_the_fewest_commits(live_value, fingerprint, written_at, expected):
    assert (
        search_commits([build_field(live_value, fingerprint=fingerprint)], HISTORY, written_at)
        == expected
    )


@pytest.mark.parametrize(
    ("fingerprint", "expected"), [(None, ([], 2)), ("applied", (CONFLICTING_CHANGED_EDITS, 1))]
)
def test_commit_before_the_record_counts_only_for_unrecorded_field(fingerprint, expected):
    commits = [commit._replace(is_after_record=False) for commit in HISTORY]
    assert search_commits([build_field("old", fingerprint=fingerprint)], commits) == expected


@pytest.mark.parametrize(
    ("fingerprint", "written_at", "expected"),
    [(None, 20, []), (None, 40, RESTORED_EDITS), ("applied", 20, CONFLICTING_CHANGED_EDITS)],
)
def test_any_value_matches_commit_that_leaves_field_to_service(fingerprint, written_at, expected):
    commits = [build_commit(30, a="new"), build_commit(10)]
    edits, _ = search_commits([build_field("any", fingerprint=fingerprint)], commits, written_at)
    assert edits == expected


@pytest.mark.parametrize(("values", "expected"), [({}, []), ({"a": "old"}, RESTORED_EDITS)])
def test_commit_without_the_object_replaces_only_declared_value(values, expected):
    commits = [build_commit(30)._replace(declarations=[]), build_commit(10, **values)]
    edits, _ = search_commits([build_field("old")], commits, written_at=40)
    assert edits == expected


@pytest.mark.parametrize(
    ("is_mainline", "expected"), [(False, []), (True, CONFLICTING_RESTORED_EDITS)]
)
def test_only_mainline_commit_replaces_value(is_mainline, expected):
    commits = [build_commit(50, a="new"), build_commit(20, a="draft", is_mainline=is_mainline)]
    edits, _ = search_commits([build_field("old")], commits + HISTORY[1:], written_at=30)
    assert edits == expected


@pytest.mark.parametrize(
    ("other_value", "fingerprint", "expected"),
    [
        ("edited", None, []),
        ("after the write", None, []),
        ("at the write", None, RESTORED_EDITS),
        ("oldest", None, RESTORED_EDITS),
        ("edited", "edited", RESTORED_EDITS),
    ],
)
def test_other_field_explains_write_if_its_value_was_unknown_then(
    other_value, fingerprint, expected
):
    commits = [
        build_commit(50, a="new", b="after the write"),
        build_commit(40, a="new", b="at the write"),
        build_commit(30, a="new", b="old"),
        build_commit(10, a="old", b="old"),
        build_commit(5, a="oldest", b="oldest"),
    ]
    fields = [build_field("old"), build_field(other_value, fingerprint=fingerprint, name="b")]
    edits, _ = search_commits(fields, commits, written_at=40)
    assert edits == expected


@pytest.mark.parametrize(("fingerprint", "expected"), [("old", RESTORED_EDITS), (None, [])])
def test_rebase_after_edit_hides_only_unrecorded_field(fingerprint, expected):
    info = HISTORY[0].info._replace(committed_at=datetime.fromtimestamp(50, UTC))
    commits = [HISTORY[0]._replace(info=info), HISTORY[1]]
    edits, _ = search_commits([build_field("old", fingerprint=fingerprint)], commits, 40)
    assert edits == expected


def test_commit_read_for_another_field_does_not_hide_edit():
    other_field = build_field("edited", name="b")
    other_field.is_overwritten = True
    commits = [build_commit(10, a="old", b="old"), build_commit(5, a="oldest", b="old")]
    fields = [build_field("kept", name="c"), build_field("oldest", fingerprint="old"), other_field]

    edits, read_count = search_commits(fields, commits)
    assert [edit.path for edit in edits] == [("a",), ("b",)] and read_count == 2


@pytest.mark.parametrize(
    ("newest_commit", "other_value", "written_at", "is_certain"),
    [
        (build_commit(30, a="new", b="old"), "old", 40, True),
        (build_commit(30, a="new", b="old"), "old", 20, False),
        (build_commit(30, a="new", b="old"), "edited", 40, False),
        (build_commit(30)._replace(declarations=[]), "old", 40, False),
    ],
)
def test_edit_is_certain_only_if_no_older_commit_can_explain_it(
    newest_commit, other_value, written_at, is_certain
):
    fields = [build_field("old"), build_field(other_value, name="b")]
    search = ObjectSearch(fields, datetime.fromtimestamp(written_at, UTC), lambda _, value: value)
    search.add_commit(*newest_commit)

    assert search.is_edit_certain is is_certain


def test_object_is_declared_once_any_commit_has_it():
    search = ObjectSearch([], None, lambda _, value: value)
    empty_commit = build_commit(30)._replace(declarations=[])
    search.add_commit(*empty_commit)
    assert not search.is_declared

    for commit in (build_commit(20), empty_commit):
        search.add_commit(*commit)
    assert search.is_declared
