"""Installs an agent's dependencies into its `.venv` with uv, for `run --install`."""

import subprocess
from pathlib import Path
lazy import tomllib

from uip_evalsync.backends.base import Progress
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import find_executables, path_exists
from uip_evalsync.runs.sdk.process import build_agent_environment
from uip_evalsync.text.redaction import mask_text

_MAX_LOG_LINES = 20


def install_projects(projects: list[Path], progress: Progress) -> None:
    """Install the dependencies of each of `projects`, which may have duplicates."""
    projects = list(dict.fromkeys(projects))
    for index, project in enumerate(projects):
        progress("Installing", index, len(projects))
        _install_project(project)


def _install_project(project: Path) -> None:
    """Install the versions in the uv.lock of `project` or its workspace, or else resolve them."""
    if not path_exists(project / "pyproject.toml"):
        raise EvalsyncError(f"cannot install the agent in {project}: it has no pyproject.toml")
    workspace = Path(_run_uv(project, "workspace", "dir").strip())
    if path_exists(workspace / "uv.lock"):
        _run_uv(project, "sync", "--locked")
    else:
        # `uv sync` would leave a uv.lock in the work tree.
        _run_uv(project, "venv", "--allow-existing", ".venv")
        # As with `uv sync`, a project that is a package is installed too.
        config = tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8-sig"))
        is_package = config.get("tool", {}).get("uv", {}).get("package", "build-system" in config)
        source = ("--editable", ".") if is_package else ("--requirement", "pyproject.toml")
        _run_uv(project, "pip", "install", "--python", ".venv", *source)


def _run_uv(project: Path, *arguments: str) -> str:
    """Run uv with `arguments` in `project`, and return its standard output."""
    if not (uv := next(find_executables("uv", "uv.exe"), None)):
        raise EvalsyncError("--install needs uv, which is not on PATH", "run `pip install uv`")
    # With FORCE_COLOR, uv would put escape sequences into the path that `workspace dir` prints.
    environment = build_agent_environment() | {"NO_COLOR": "1"}
    # By default, the members of a workspace would share one environment at its root.
    environment["UV_PROJECT_ENVIRONMENT"] = str(project.resolve() / ".venv")
    result = subprocess.run(
        [uv.absolute(), *arguments],
        cwd=project,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        log_lines = mask_text(result.stderr).splitlines()[-_MAX_LOG_LINES:]
        raise EvalsyncError(f"`uv {' '.join(arguments)}` failed in {project}", details=log_lines)
    return result.stdout
