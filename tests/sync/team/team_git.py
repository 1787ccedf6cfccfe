"""Git actions of the simulation. Each changes a real repository and a model of it."""

from typing import NamedTuple

from team_service import format_time
from team_suites import (
    describe_difference,
    format_manifest,
    get_kind,
    is_usable,
    replay_change,
)
from team_values import MAIN_FIELDS
from workspace import MANIFEST


class SuiteChange(NamedTuple):
    time: int
    old_suite: dict
    new_suite: dict


class Commit(NamedTuple):
    suite: dict
    parents: tuple
    changes: tuple
    """The changes up to this commit, with their times, which a history rewrite preserves."""
    authored_at: int

    def list_history(self):
        commits, stack = {}, [self]
        while stack:
            commit = stack.pop()
            if id(commit) not in commits:
                commits[id(commit)] = commit
                stack += commit.parents
        return list(commits.values())


class Repository:
    def __init__(self, project, generator, oracle, log):
        self._project, self._service = project, project.service
        self._generator, self._oracle, self._log = generator, oracle, log
        self._branch = "main"
        self._branches = {}

        suite = {}
        for kind in ("judge", "judge", "set", "set", "schedule", *["case"] * 5):
            generator.add_object(suite, kind)
        project.run_git("init", "-q", "--template=", "--initial-branch=main")
        project.write_file(MANIFEST, "")
        project.run_git("add", MANIFEST)
        self._write_commit(Commit(suite, (), (), 0))

    @property
    def head(self):
        return self._branches[self._branch]

    def _write_manifest(self, suite):
        self._project.write_file(MANIFEST, format_manifest(suite).encode())
        self._oracle.add_declared_values(suite)

    def _write_commit(self, commit, *flags):
        self._write_manifest(commit.suite)
        self._project.env["GIT_COMMITTER_DATE"] = format_time(self._service.time)
        flags += (
            f"--date={format_time(commit.authored_at)}",
            f"-mCommit {next(self._generator.numbers)}",
        )
        self._project.run_git("-c", "maintenance.auto=0", "commit", "-qa", "--allow-empty", *flags)
        self._branches[self._branch] = commit

    def _commit_suite(self, suite):
        head, time = self.head, self._service.time
        self._log += describe_difference("git", head.suite, suite)
        changes = (*head.changes, SuiteChange(time, head.suite, suite))
        self._write_commit(Commit(suite, (head,), changes, time))

    def commit_change(self):
        self._commit_suite(self._generator.mutate_suite(self.head.suite))

    def amend_commit(self):
        head = self.head
        suite = self._generator.mutate_suite(head.suite)
        self._log += describe_difference("git", head.suite, suite)
        changes = (*head.changes, SuiteChange(self._service.time, head.suite, suite))
        self._write_commit(head._replace(suite=suite, changes=changes), "--amend")

    def squash_commits(self):
        head = self.head
        if len(head.parents) == 1 and len(head.parents[0].parents) == 1:
            self._project.run_git("reset", "-q", "--soft", "HEAD~2")
            parents = head.parents[0].parents
            self._write_commit(head._replace(parents=parents, authored_at=self._service.time))

    def revert_commit(self):
        if self.head.parents:
            self._commit_suite(self.head.parents[0].suite)

    def switch_branch(self):
        """Switch between main and the topic branch, which starts at main if it is new."""
        self._branch = "topic" if self._branch == "main" else "main"
        flags = () if self._branch in self._branches else ("-C",)
        self._branches.setdefault(self._branch, self._branches["main"])
        self._project.run_git("switch", "-q", *flags, self._branch)
        self._log.append(f"    on {self._branch}")

    def _list_topic_commits(self):
        """Return the commits that only the topic branch has, oldest first."""
        main_ids = set(map(id, self._branches["main"].list_history()))
        commit, commits = self._branches.get("topic"), []
        while commit and commit.parents and id(commit) not in main_ids:
            commits.insert(0, commit)
            commit = commit.parents[0]
        return commits

    def _combine_changes(self, *commits):
        return tuple({id(item): item for commit in commits for item in commit.changes}.values())

    def rebase_branch(self):
        """Replay the topic branch on main, with new commit dates."""
        rebased_commits = [self._branches["main"]]
        for commit in self._list_topic_commits():
            base = rebased_commits[-1]
            suite = replay_change(base.suite, commit.parents[0].suite, commit.suite)
            changes = self._combine_changes(base, commit)
            rebased_commits.append(Commit(suite, (base,), changes, commit.authored_at))
        if all(is_usable(commit.suite) for commit in rebased_commits):
            self._project.run_git("switch", "-q", "-C", "topic", "main")
            self._branch, self._branches["topic"] = "topic", rebased_commits[0]
            for commit in rebased_commits[1:]:
                self._write_commit(commit)
            self._log.append("    on topic")

    def merge_branch(self):
        """Merge the topic branch into main, with a merge commit or squashed."""
        if not (commits := self._list_topic_commits()):
            return
        main_head, topic_head = self._branches["main"], commits[-1]
        suite = replay_change(main_head.suite, commits[0].parents[0].suite, topic_head.suite)
        if not is_usable(suite):
            return
        self._branch, parents = "main", (main_head,)
        self._project.run_git("switch", "-q", "main")
        if self._generator.rng.random() < 0.5:
            parents += (topic_head,)
            self._project.write_file(".git/MERGE_HEAD", self._project.run_git("rev-parse", "topic"))
        changes = self._combine_changes(main_head, topic_head)
        self._write_commit(Commit(suite, parents, changes, self._service.time))
        del self._branches["topic"]
        self._log.append(f"    on main, with {len(parents)} parents")

    def revise_all_objects(self):
        """Commit a change to every object, so that browser edits can restore earlier values."""
        suite = {key: dict(fields) for key, fields in self.head.suite.items()}
        for key, fields in suite.items():
            field = MAIN_FIELDS[get_kind(key)]
            fields[field] = self._generator.generate_value(key, field)
        self._commit_suite(suite)

    def commit_or_discard(self, suite):
        self._service.time += 60
        if self._generator.rng.random() < 0.7 and is_usable(suite):
            self._commit_suite(suite)
        else:
            self._write_manifest(self.head.suite)
            self._log.append("    discarded")
