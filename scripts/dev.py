"""Run a tool of this checkout in its own environment, which is created on first use.

python scripts/dev.py evalsync --help
python scripts/dev.py pytest
python scripts/dev.py ruff check

The environment is .venv, or the directory that DEV_VENV names.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
ENVIRONMENT = Path(os.environ.get("DEV_VENV") or REPOSITORY / ".venv").resolve()
BIN_DIRECTORY = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
MIN_PYTHON_VERSION = (3, 15)
EXTRAS = {"evalsync": "", "pytest": "[test]"}


def install_project(extras: str) -> None:
    pyproject = (REPOSITORY / "pyproject.toml").read_bytes()
    stamp_path = ENVIRONMENT / f"installed{extras}.toml"
    if stamp_path.exists() and stamp_path.read_bytes() == pyproject:
        return
    print(f"Installing into {ENVIRONMENT} ...", file=sys.stderr)
    if not shutil.which("pip", path=BIN_DIRECTORY):
        venv.create(ENVIRONMENT, with_pip=True)
    python = str(BIN_DIRECTORY / "python")
    pip_command = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip_command, "--editable", f".{extras}"], cwd=REPOSITORY).returncode:
        sys.exit("The installation failed: see pip's message above.")
    stamp_path.write_bytes(pyproject)


def main(arguments: list[str]) -> int:
    if not arguments:
        sys.exit(__doc__)
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit(f"evalsync requires Python 3.15 or later, and this is {sys.version.split()[0]}.")
    tool, *tool_arguments = arguments
    install_project(EXTRAS.get(tool, "[test,dev]"))
    path = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
    executable = shutil.which(tool, path=path) or sys.exit(f"There is no tool {tool!r}.")
    return subprocess.run(
        [executable, *tool_arguments], env={**os.environ, "PATH": path}
    ).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
