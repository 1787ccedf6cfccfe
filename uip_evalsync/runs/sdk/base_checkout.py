"""Provides the agent that `--base` names: a commit of the repository, or a directory.

A commit is checked out with its submodules. It gets the git-ignored files of the agent's directory
and ignored Python modules elsewhere, but no hidden directory or virtual environment.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, is_regular_file
from uip_evalsync.runs.sdk.process import Checkout, find_venv_program
from uip_evalsync.sources.git import GitError, Repository, find_work_tree
from uip_evalsync.text.wording import format_list

_DEPENDENCY_FILES = (
    *("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt"),
    *("*.lock", "pylock*.toml", "Pipfile", ".python-version"),
)
# The files that declare entry points, for the SDK and its framework integrations.
_AGENT_FILES = frozenset(
    f"{stem}.json"
    for stem in (
        *("uipath", "agent", "langgraph", "llama_index", "openai_agents", "google_adk"),
        *("pydantic_ai", "agent_framework", "mcp"),
    )
)
# Generated code is anywhere in the repository, but data only in the agent's directory.
_MODULE_SUFFIXES = (".py", ".so", ".pyd")
_UNSHARED_DIRECTORIES = (".*", "__pycache__", "__uipath", "node_modules", "site-packages", "build")


class Base(NamedTuple):
    checkout: Checkout
    root: Path | None
    """For a ref, the root of its temporary copy of the repository."""
    warnings: list[str]


@contextmanager
def open_base(name: str, agent: Checkout, manifest_path: Path) -> Iterator[Base]:
    """Yield the version of `agent` that `name`, a git ref or a directory, refers to."""
    project = agent.directory.resolve()
    # If the agent is in a submodule, `name` is a ref of the repository that has the manifest.
    root = find_work_tree(manifest_path.absolute().parent.resolve())
    if root is None or not project.is_relative_to(root):
        root = find_work_tree(project)
    commit = root and Repository(root).resolve_commit(name)
    if name and is_directory(Path(name)):
        if commit:
            hint = f"pass --base ./{name} for the directory, or --base {name}~0 for the ref"
            raise EvalsyncError(f"--base {name} is both a git ref and a directory", hint)
        yield Base(_open_directory(name, agent, root), None, [])
    elif root and commit:
        with TemporaryDirectory(prefix="evalsync-base-", ignore_cleanup_errors=True) as directory:
            copy_root = Path(directory).resolve() / root.name
            _export_commit(Repository(root), commit, copy_root)
            yield _open_commit(name, agent, root, copy_root)
    elif root:
        hint = "a shallow clone has only its own branch: fetch the ref first"
        if Repository(root).resolve_commit(f"origin/{name}"):
            hint = f"this clone has no local branch of that name: pass --base origin/{name}"
        raise EvalsyncError(f"--base {name} is neither a git ref nor a directory", hint)
    else:
        cause = f"is no directory, and {project} is not in a git work tree"
        raise EvalsyncError(f"--base {name} {cause}")


def _export_commit(repository: Repository, commit: str, directory: Path) -> None:
    try:
        repository.export_commit(commit, directory)
    except GitError as error:
        if repository.has_incomplete_history:
            error.hint = (
                f"if a partial clone lacks its files, `git diff --stat {commit}` fetches them"
            )
        raise


def _open_directory(name: str, agent: Checkout, root: Path | None) -> Checkout:
    """Return the copy of `agent` in the directory `name`. `root` is the work tree, if any."""
    project, directory = agent.directory.resolve(), Path(name).resolve()
    if directory == project:
        hint = "pass a second copy, or a git ref"
        raise EvalsyncError(f"--base {name} is the agent itself", hint)
    # In a copy of the whole repository, the shared packages are the base's too.
    source, target = project, directory
    while root and source != root and source.name == target.name:
        source, target = source.parent, target.parent
    needs_env_file = is_regular_file(project / ".env") and not is_regular_file(directory / ".env")
    return Checkout(
        directory,
        find_venv_program(directory) or agent.program,
        agent.entrypoint,
        (source, target, project),
        project / ".env" if needs_env_file else None,
    )


def _open_commit(name: str, agent: Checkout, root: Path, copy_root: Path) -> Base:
    """Complete `copy_root`, the ref `name` of `root`, with the untracked files of `agent`."""
    project = agent.directory.resolve()
    relative_project = project.relative_to(root)
    changed_files = []
    for directory in (relative_project, *relative_project.parents):
        source, target = root / directory, copy_root / directory
        if not target.resolve().is_relative_to(copy_root):
            raise EvalsyncError(f"at {name}, {directory} is a symlink that leaves the repository")
        if is_regular_file(source / ".env") and is_directory(target):
            (target / ".env").unlink(missing_ok=True)  # a committed symlink must not be followed
            shutil.copyfile(source / ".env", target / ".env")
        differences = _read_dependency_files(source) ^ _read_dependency_files(target)
        changed_files += sorted({(directory / file).as_posix() for file, _ in differences})
    warnings = []
    if changed_files:
        warnings.append(
            f"{name} runs with the current dependencies, although these files differ: "
            f"{format_list(changed_files)}; to compare dependencies too, pass --base DIRECTORY"
        )
    directory = copy_root / relative_project
    is_runnable = has_agent(directory, project)
    if is_runnable and (modules := _copy_ignored_files(root, copy_root, relative_project)):
        warnings.append(
            f"{name} runs with the current git-ignored modules: {format_list(modules)}; "
            "to generate them for the base too, pass --base DIRECTORY"
        )
    checkout = agent._replace(directory=directory, redirect=(root, copy_root, root))
    return Base(checkout, copy_root, warnings)


def _copy_ignored_files(root: Path, copy_root: Path, relative_project: Path) -> list[str]:
    """Copy the agent's git-ignored files from `root` to `copy_root`, and return the modules.

    Like dependencies, they are in no commit. Without them, cases would crash only on the base,
    where a score of 0 hides every regression.
    """
    pathspecs = [
        f":(literal){relative_project.as_posix()}",
        *(f"*{suffix}" for suffix in _MODULE_SUFFIXES),
        *(f":(exclude,glob)**/{name}/**" for name in _UNSHARED_DIRECTORIES),
    ]
    modules = []
    for path in Repository(root).list_ignored_files(pathspecs):
        target = (copy_root / path).resolve()
        # The commit may have a file of that name, or a symlink or a file in place of a parent.
        if target.is_relative_to(copy_root) and not target.exists():
            with suppress(OSError):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(root / path, target)
                if path.suffix in _MODULE_SUFFIXES:
                    modules.append(path.as_posix())
    return modules


def _read_dependency_files(directory: Path) -> set[tuple[Path, tuple[bytes, ...]]]:
    """Return the relative path and the lines of each dependency file in `directory`."""
    paths = (path for pattern in _DEPENDENCY_FILES for path in directory.glob(pattern))
    return {
        (path.relative_to(directory), tuple(path.read_bytes().splitlines()))
        for path in filter(is_regular_file, paths)
    }


def has_agent(directory: Path, project: Path) -> bool:
    """Return whether `directory` has an agent like `project`.

    An ambiguous case is true, since a failed start is an error and cannot hide a regression.
    """
    if not is_directory(directory):
        return False
    base_names = {path.name for path in directory.iterdir()}
    current_names = {path.name for path in project.iterdir()}
    shares_code = any(name.endswith(".py") for name in base_names & current_names)
    return shares_code or bool(base_names & _AGENT_FILES) or not current_names & _AGENT_FILES
