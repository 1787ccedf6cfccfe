"""Queries a git repository, and writes refs. Nothing here fetches or changes the work tree."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
lazy import subprocess
lazy from tempfile import TemporaryDirectory

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import find_executables, path_exists
from uip_evalsync.sources.limits import MAX_FILE_BYTES
from uip_evalsync.text.names import normalize_name

type _Process = Any  # a `Popen`, whose pipes are never None

REF_PREFIX = "refs/evalsync/"
DIRECTORY_MODE, SYMLINK_MODE, SUBMODULE_MODE = "40000", "120000", "160000"
"""The modes of tree entries that are not regular files."""

# Set inside git hooks, where they would point git at the wrong repository for a submodule.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_GIT_ENVIRONMENT = {
    **{f"GIT_{mode}_PATHSPECS": "0" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")},
    "GIT_FLUSH": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone must not fetch. Git before 2.45 ignores the first, but honors the second.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    # Read the commits as they were made.
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_GRAFT_FILE": "",
}
# A tag and, of a file that git tracks, its mode, id and stage.
_LS_FILES_ENTRY = r"(.) (?:(\d{6}) [0-9a-f]+ \d\t)?([^\0]*?)/?\0"
_SKIP_WORKTREE_TAG = "S"
_LFS_POINTER = rb"version https://git-lfs\S+\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\n"
_CONVERSION_ATTRIBUTES = ("filter", "ident", "working-tree-encoding")
"""The attributes by which a checkout changes more of a file than its line ends."""


class GitError(EvalsyncError):
    """Git failed for the repository as a whole, and not for one file."""


class TreeEntry(NamedTuple):
    mode: str
    id: str


def find_work_tree(directory: Path) -> Path | None:
    """Return the root of the work tree that contains `directory`, or None outside git."""
    ancestors = (directory, *directory.parents)
    return next((ancestor for ancestor in ancestors if path_exists(ancestor / ".git")), None)


class RepositoryPool(AbstractContextManager["RepositoryPool"]):
    """Shares one `Repository`, with its caches and git processes, until the `with` block exits."""

    _repository: Repository | None = None

    def open_repository(self, root: Path) -> Repository:
        """Return the repository at `root`. Any other is closed, to limit the file descriptors."""
        if not self._repository or self._repository.root != root:
            self.__exit__()
            self._repository = Repository(root)
        return self._repository

    def __exit__(self, *_: object) -> None:
        if self._repository:
            self._repository.close()


class Repository:
    """The git repository at `root`. To read objects, get one from a `RepositoryPool`."""

    def __init__(self, root: Path, superproject: Repository | None = None) -> None:
        self.root = root
        self.lacks_objects = False
        """Whether a requested object had not been fetched, here or in a submodule."""
        self.lacks_lfs_objects = False
        """Whether a requested Git LFS object had not been downloaded."""
        self._top_level: Repository = superproject._top_level if superproject else self
        self._submodules: dict[Path, Repository] = {}
        self._trees: dict[str, dict[str, TreeEntry]] = {}
        self._has_conversion: dict[Path, bool] = {}
        self._batch_processes: dict[str, _Process] = {}
        self._later_commits: dict[str, set[str] | None] = {}

    def close(self) -> None:
        """Stop the long-running git processes of this repository and of its submodules."""
        while self._batch_processes:
            _stop_process(self._batch_processes.popitem()[1])
        for submodule in self._submodules.values():
            submodule.close()

    def open_submodule(self, root: Path) -> Repository:
        """Return the repository that is nested at `root`. It is closed with this one."""
        return self._submodules.setdefault(root, Repository(root, self))

    def is_visible(self, path: Path) -> bool:
        """Return whether git tracks `path`, or `git add` would add it."""
        path_segments = path.parts[len(self.root.parts) :]
        for length in range(len(path_segments), 0, -1):
            # macOS opens either Unicode form of a name, and git may list the other.
            if normalize_name("/".join(path_segments[:length])) in self._index_entries:
                if length == len(path_segments):
                    return True
                root = self.root.joinpath(*path_segments[:length])
                return path_exists(root / ".git") and self.open_submodule(root).is_visible(path)
        return False

    def is_ignored(self, path: Path) -> bool:
        """Return whether git ignores `path`, which need not exist."""
        name = path.relative_to(self.root).as_posix()
        return self._try_git("check-ignore", "-q", "--", f"./{name}") is not None

    @cached_property
    def missing_path_modes(self) -> dict[Path, str]:
        """The mode of each tracked file, submodule or symlink that is not checked out."""
        return {
            self.root / name: mode
            for name, (tag, mode) in self._index_entries.items()
            if (tag == _SKIP_WORKTREE_TAG and not os.path.lexists(self.root / name))
            or (mode in (SYMLINK_MODE, SUBMODULE_MODE) and _is_placeholder(self.root / name, mode))
        }

    @cached_property
    def _index_entries(self) -> dict[str, tuple[str, str]]:
        """The `ls-files` tag and mode of each name. A nested repository is one entry."""
        flags = ("-z", "-t", "--stage", "--cached", "--others", "--exclude-standard")
        output = normalize_name(self._read_git("ls-files", *flags))
        return {name: (tag, mode) for tag, mode, name in re.findall(_LS_FILES_ENTRY, output)}

    def has_uncommitted_changes(self) -> bool:
        """Return whether a tracked file differs from HEAD."""
        return bool(self._read_git("status", "--porcelain", "--untracked-files=no"))

    @cached_property
    def has_changed_layout(self) -> bool:
        """Whether a file was deleted, or a symlink or submodule changed, since HEAD."""
        output = self._try_git("diff-index", "--raw", "--no-renames", "HEAD", "--")
        # A line starts with the old and the new mode: 100... is a file, and 000000 none.
        return output is None or bool(re.search(r"(?m)^:(?![01]00\d+ 100)", output))

    def list_ignored_files(self, pathspecs: Iterable[str]) -> list[Path]:
        """Return the untracked files that match `pathspecs` and an ignore rule, from the root."""
        flags = ("-z", "--others", "--ignored", "--exclude-standard")
        output = self._read_git("ls-files", *flags, "--", *pathspecs)
        return [Path(name) for name in output.split("\0") if name]

    @cached_property
    def head_id(self) -> str | None:
        """The id of HEAD, or None before the first commit."""
        return self._read_git("rev-list", "--ignore-missing", "-1", "HEAD", "--") or None

    def resolve_commit(self, ref: str) -> str | None:
        """Return the id of the commit that `ref` names, or None if it names none."""
        self._read_git("rev-parse", "--git-dir")  # raises if git cannot read the repository
        return self._try_git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")

    def export_commit(self, commit: str, directory: Path) -> None:
        """Check out `commit` in the new `directory`, with the submodules that are initialized."""
        directory.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix="evalsync-") as index_directory:
            variables = {"GIT_INDEX_FILE": str(Path(index_directory, "index"))}
            settings = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
            self._run_git(*settings, "read-tree", commit, variables=variables)
            prefix = f"--prefix={directory.as_posix()}/"
            self._run_git(*settings, "checkout-index", "--all", prefix, variables=variables)
        output = self._read_git("ls-tree", "-r", "-d", "-z", commit)
        for commit_id, name in re.findall(r"(?<![^\0])160000 commit (\w+)\t([^\0]+)", output):
            if path_exists(self.root / name / ".git"):
                Repository(self.root / name).export_commit(commit_id, directory / name)

    @cached_property
    def shallow_commits(self) -> set[str]:
        """The commits whose parents were not fetched."""
        file = self._git_directory / "shallow"
        return set(file.read_text(encoding="ascii").split()) if path_exists(file) else set()

    @cached_property
    def has_incomplete_history(self) -> bool:
        """Whether this is a partial clone, or has grafts or replace refs."""
        pattern = r"^(remote\..*\.promisor|extensions\.partialclone)$"
        return bool(
            self._try_git("config", "--get-regexp", pattern)
            or path_exists(self._git_directory / "info" / "grafts")
            or self._read_git("rev-parse", "--glob=refs/replace")
        )

    @cached_property
    def first_parents(self) -> set[str]:
        """HEAD and its first-parent ancestors."""
        return set((self._try_git("rev-list", "--first-parent", "HEAD", "--") or "").split())

    def is_later(self, commit: str, base: str) -> bool:
        """Return whether `commit` is not an ancestor of `base`, or `base` is not in this clone."""
        if base not in self._later_commits:
            is_id = re.fullmatch("[0-9a-f]{40,64}", base)
            output = self._try_git("rev-list", "HEAD", f"^{base}", "--") if is_id else None
            self._later_commits[base] = None if output is None else set(output.split())
        later_commits = self._later_commits[base]
        return later_commits is None or commit in later_commits

    @contextmanager
    def open_log(self, start: str, pathspecs: Iterable[str]) -> Iterator[Iterator[str]]:
        """Yield the ancestors of `start` that touch `pathspecs`, each merged branch in one run."""

        def read_commit_ids() -> Iterator[str]:
            yield from (line.decode().strip() for line in process.stdout)
            self.lacks_objects |= process.wait() != 0

        with self._open_process("rev-list", "--full-history", "--topo-order", "--stdin") as process:
            process.stdin.write(os.fsencode("\n".join([start, "--", *pathspecs, ""])))
            process.stdin.close()
            yield read_commit_ids()

    def find_rename_sources(self, commit: str, path: Path) -> tuple[list[Path], list[Path]]:
        """Return the paths that `commit` renames to `path`, and all paths that it deletes."""
        flags = ("-r", "-m", "-z", "-M", "--no-commit-id", "--name-status", "--diff-filter=DR")
        output = self._try_git("diff-tree", *flags, commit)
        self.lacks_objects |= output is None
        renamed_paths, deleted_paths = [], []
        for status in (tokens := iter((output or "").split("\0")[:-1])):
            deleted_paths.append(self.root / next(tokens))
            if status.startswith("R") and self.root / next(tokens) == path:
                renamed_paths.append(deleted_paths[-1])
        return renamed_paths, deleted_paths

    def read_ref_file(self, ref: str, name: str) -> bytes | None:
        """Return the file `name` of the commit at `ref`, or None if there is no such ref."""
        try:
            return self.read_object(f"{ref}:{name}")
        except FileNotFoundError:
            if ref in self._evalsync_refs:
                raise
            return None

    @cached_property
    def _evalsync_refs(self) -> set[str]:
        return set(self._read_git("for-each-ref", "--format=%(refname)", REF_PREFIX).split())

    def write_ref_files(self, name: str, content_by_ref: Mapping[str, bytes]) -> None:
        """Point each ref at a new, parentless commit that has only the file `name`."""
        # fast-import needs neither an index nor a configured identity, and never signs.
        stream = bytearray()
        for ref, content in content_by_ref.items():
            header = (
                f"commit {ref}\ncommitter evalsync <> now\ndata <<END\nUpdate {name}\nEND\n"
                f"M 100644 inline {name}\ndata {len(content)}\n"
            )
            stream += header.encode() + content + b"\n"
        flags = ("--quiet", "--force", "--done", "--date-format=now")
        # A pack of a few refs is unpacked immediately, so compressing it would be wasted.
        settings = ("-c", "pack.compression=0", "-c", "core.looseCompression=1")
        self._run_git(*settings, "fast-import", *flags, stdin=bytes(stream) + b"done\n")

    def read_object(self, object_name: str) -> bytes:
        """Return the content of `object_name`. Raise OSError if it is missing or too large."""
        response = self._send_query(f"{object_name}\n", "cat-file", "--batch")
        *_, size = response.readline().split() or [b""]
        if size.isdigit() and int(size) <= MAX_FILE_BYTES:
            return bytes(response.read(int(size) + 1)[:-1])
        if size != b"missing":
            # Its response is unread, or it has exited for an object of a partial clone.
            _stop_process(self._batch_processes.pop("cat-file"))
        if size.isdigit():
            raise OSError(errno.EFBIG, "it is too large")
        self._top_level.lacks_objects = True
        raise FileNotFoundError(errno.ENOENT, f"git has no object {object_name}")

    def read_tree(self, object_id: str) -> dict[str, TreeEntry]:
        """Return the entries of the tree or commit `object_id`, or none if it was not fetched."""
        if object_id not in self._trees:
            try:
                content = self.read_object(f"{object_id}^{{tree}}")
            except FileNotFoundError:
                return {}  # not cached, so that each read sets `lacks_objects`
            pattern = rb"(?s)(\d+) ([^\0]*)\0(.{%d})" % (len(object_id) // 2)
            self._trees[object_id] = {
                normalize_name(os.fsdecode(name)): TreeEntry(mode.decode(), raw_id.hex())
                for mode, name, raw_id in re.findall(pattern, content)
            }
        return self._trees[object_id]

    def read_file(self, blob_id: str, path: Path) -> bytes:
        """Return `blob_id` as a checkout would write it to `path`, with filters such as Git LFS."""
        name = path.relative_to(self.root).as_posix()
        if path not in self._has_conversion:
            flags = ("--stdin", "-z", *_CONVERSION_ATTRIBUTES)
            response, fields = self._send_query(f"{name}\0", "check-attr", *flags), b""
            # For each attribute come the path, its name and its value.
            while fields.count(0) < 3 * len(_CONVERSION_ATTRIBUTES) and (chunk := response.read1()):
                fields += chunk
            values = set(fields.split(b"\0")[2::3])
            self._has_conversion[path] = not values <= {b"unspecified", b"unset"}
        content = self.read_object(blob_id)
        if not self._has_conversion[path]:
            return content
        if pointer := re.match(_LFS_POINTER, content):
            self._check_lfs_object(pointer[1].decode())
        try:
            return self._run_git("cat-file", "--filters", f"--path={name}", blob_id)
        except GitError as error:
            raise OSError(errno.EIO, error.message) from None

    def _check_lfs_object(self, object_id: str) -> None:
        """Raise FileNotFoundError if the Git LFS filter would have to download `object_id`."""
        if not path_exists(self._lfs_directory / object_id[:2] / object_id[2:4] / object_id):
            self._top_level.lacks_lfs_objects = True
            raise FileNotFoundError(errno.ENOENT, "Git LFS has not downloaded it")

    @cached_property
    def _git_directory(self) -> Path:
        return self.root / self._read_git("rev-parse", "--git-common-dir")

    @cached_property
    def _lfs_directory(self) -> Path:
        storage = self._read_git("config", "--default=lfs", "lfs.storage")
        return self._git_directory / storage / "objects"

    def _send_query(self, query: str, command: str, *flags: str) -> Any:
        """Write `query` to the long-running git `command`, and return its output stream."""
        if command not in self._batch_processes:
            self._batch_processes[command] = self._start_git((command, *flags), subprocess.DEVNULL)
        process = self._batch_processes[command]
        process.stdin.write(os.fsencode(query))
        process.stdin.flush()
        return process.stdout

    @contextmanager
    def _open_process(self, *arguments: str) -> Iterator[_Process]:
        """Start git with `arguments`, and kill it when the block exits."""
        process = self._start_git(arguments, subprocess.DEVNULL)
        try:
            yield process
        finally:
            _stop_process(process)

    def _try_git(self, *arguments: str) -> str | None:
        """Like `_read_git`, but return None if git exits with an error."""
        with self._open_process(*arguments) as process:
            output = os.fsdecode(process.stdout.read()).removesuffix("\n")
            return None if process.wait() else output

    def _read_git(self, *arguments: str) -> str:
        """Return the output of git with `arguments`, without its last line break."""
        return os.fsdecode(self._run_git(*arguments)).removesuffix("\n")

    def _run_git(
        self, *arguments: str, stdin: bytes = b"", variables: Mapping[str, str] = frozendict()
    ) -> bytes:
        with self._start_git(arguments, subprocess.PIPE, variables) as process:
            stdout, stderr = process.communicate(stdin)
        if process.returncode:
            # Git's message names the fix, for example for a checkout that another user owns.
            details = [line.strip() for line in os.fsdecode(stderr).splitlines() if line.strip()]
            verb = "write to" if stdin else "read"
            raise GitError(f"git cannot {verb} the repository {self.root}", details=details)
        return stdout

    def _start_git(
        self, arguments: Iterable[str], stderr: int, variables: Mapping[str, str] = frozendict()
    ) -> subprocess.Popen[bytes]:
        # A relative entry of PATH would resolve inside the repository.
        executables = find_executables("git.exe" if os.name == "nt" else "git")
        if (git := next(filter(Path.is_absolute, executables), None)) is None:
            raise GitError(f"{self.root} is a git work tree, but git is not on PATH", "install git")
        environment = {key: os.environ[key] for key in os.environ.keys() - _LOCATION_VARIABLES}
        try:
            return subprocess.Popen(
                [str(git), "-c", "core.fsmonitor=", *arguments],
                cwd=self.root,
                env={**environment, **_GIT_ENVIRONMENT, **variables},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            )
        except OSError as error:
            raise GitError(f"cannot start git: {error.strerror}") from None


def _stop_process(process: _Process) -> None:
    with suppress(BrokenPipeError), process:
        process.kill()


def _is_placeholder(path: Path, mode: str) -> bool:
    """Return whether `path` is a symlink that git wrote as text, or an empty submodule."""
    if mode == SYMLINK_MODE:
        return path.is_file() and not path.is_symlink()
    return path_exists(path) and not path_exists(path / ".git")
