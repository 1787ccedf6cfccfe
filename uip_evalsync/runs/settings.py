"""The options of a run, which the CLI, the API and both engines share."""

from dataclasses import dataclass
from pathlib import Path

from uip_evalsync.errors import EvalsyncError

DEFAULT_TOLERANCE = 0.1
DEFAULT_TIMEOUT_MINUTES = 60.0
DEFAULT_SERVICE_RUN_COUNT = 10
MAX_REPEAT = 1000


@dataclass(frozen=True)
class RunSettings:
    """The validated options of `evalsync run`. `timeout` is in minutes."""

    baseline: Path | None = None
    tolerance: float = DEFAULT_TOLERANCE
    repeat: int = 1
    retries: int = 0
    max_reruns: int | None = None
    """The limit on reruns, counting both sides."""
    timeout: float = DEFAULT_TIMEOUT_MINUTES
    # The others apply only to an agent's code.
    base: str | None = None
    project: Path | None = None
    entrypoint: str | None = None
    install: bool = False
    skip_unsupported: bool = False

    @property
    def can_rerun_base(self) -> bool:
        return self.baseline is None

    def __post_init__(self) -> None:
        if self.base is not None and self.baseline:
            raise EvalsyncError("--base and --baseline cannot be combined", "compare with one")
        if self.base == "":
            # An unset variable in a pipeline must not disable the gate.
            raise EvalsyncError("--base is empty", "pass a git ref or a directory")
        # These comparisons also reject NaN, which as a tolerance would hide every regression.
        if not 0 <= self.tolerance <= 1:
            raise EvalsyncError(f"--tolerance must be from 0 to 1, not {self.tolerance}")
        if not 1 <= self.repeat <= MAX_REPEAT:
            raise EvalsyncError(f"--repeat must be from 1 to {MAX_REPEAT:,}, not {self.repeat}")
        if not self.timeout >= 0:
            raise EvalsyncError(f"--timeout must be at least 0, not {self.timeout}")
        for name, value in (("retries", self.retries), ("max_reruns", self.max_reruns or 0)):
            if value < 0:
                raise EvalsyncError(f"{name} must be at least 0, not {value}")
