"""A temporary project in which whole processes are timed, from start to exit."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory
from typing import NamedTuple

from fakes.service import FakeService
from workspace import MANIFEST, Project

LATENCY = 0.05
PARALLELISM = 64
_TIMER_COMMAND = [sys.executable, "-S", str(Path(__file__).with_name("stopwatch.py"))]


class Measurement(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} CPU), {self.megabytes:.0f} MB"


class Bench(Project):
    program = Path(sys.executable).with_name("evalsync")
    """The executable to time. The API is timed with the Python in the same directory."""

    def time_command(self, *command: str, repeat: int = 1, expected_code: int = 0) -> Measurement:
        """Run `command` `repeat` times, and return the measurement with the median time."""
        return median_low(self._time_once(command, expected_code) for _ in range(repeat))

    def time_evalsync(
        self, *arguments: str, repeat: int = 1, expected_code: int = 0
    ) -> Measurement:
        return self.time_command(
            str(self.program), *arguments, repeat=repeat, expected_code=expected_code
        )

    def time_python(self, code: str, repeat: int = 1) -> Measurement:
        return self.time_command(str(self.program.with_name("python")), "-c", code, repeat=repeat)

    def time_clean_plan(self, repeat: int = 1) -> Measurement:
        return self.time_evalsync("plan", "--detailed-exitcode", repeat=repeat)

    def replace_manifest_text(
        self, old_text: str, new_text: str, replacement_count: int = 1
    ) -> None:
        self.write_file(
            MANIFEST,
            self.read_file(MANIFEST).replace(old_text, new_text, replacement_count).encode(),
        )

    def _time_once(self, command: Iterable[str], expected_code: int) -> Measurement:
        result = subprocess.run(
            [*_TIMER_COMMAND, *command],
            cwd=self.directory,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if result.returncode or result.stdout.split()[-1] != str(expected_code):
            raise RuntimeError(
                f"{command} did not exit with {expected_code}:\n{result.stderr[-2000:]}"
            )
        seconds, cpu_seconds, kilobytes, _ = map(float, result.stdout.split())
        return Measurement(seconds, cpu_seconds, kilobytes * 1024 / 10**6)


@contextmanager
def open_bench(latency: float) -> Iterator[Bench]:
    with TemporaryDirectory() as directory, FakeService(latency) as service:
        yield Bench(Path(directory), service)


def print_table(header: list[str], rows: Iterable[list[object]]) -> None:
    """Print a Markdown table, each of `rows` as soon as it is measured."""
    print("\n|", " | ".join(header), "|")
    print("|---" * len(header) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
