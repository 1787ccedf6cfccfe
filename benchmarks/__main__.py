import compileall
from pathlib import Path

import click

from benchmarks import growth, shapes, targets
from benchmarks.measure import Bench
from benchmarks.workload import Workload
from workspace import REPOSITORY

_PROGRAM = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(("targets", "growth", "shapes")))
@click.option("--seed", default=1, help="The seed of the generated suites.")
@click.option(
    "--pairs", "pair_count", default=3, help="How many paired runs give each ratio of `targets`."
)
@click.option("--program", type=_PROGRAM, help="The `evalsync` to time, if not this Python's.")
@click.option("--tofu", type=_PROGRAM, help="OpenTofu, with the restapi provider in ../plugins.")
@click.option(
    "--largest", "max_size", default=10_000, help="The most evaluations that `growth` uses."
)
@click.option(
    "--only", "name_filter", default="", help="Only the measurements whose name contains this text."
)
def main(
    parts: tuple[str, ...],
    seed: int,
    pair_count: int,
    program: Path | None,
    tofu: Path | None,
    max_size: int,
    name_filter: str,
) -> None:
    """Print a table of timings for each of PARTS, by default `targets`."""
    # As pip does on install. If Python cannot write bytecode, each run would compile again.
    compileall.compile_dir(REPOSITORY / "uip_evalsync", quiet=1)
    Bench.program = program or Bench.program
    parts = parts or ("targets",)
    workload = Workload(seed)
    if "targets" in parts:
        targets.Targets(workload, pair_count, tofu).print_measurements(name_filter)
    if "growth" in parts:
        growth.measure_growth(workload, max_size, name_filter)
    if "shapes" in parts:
        shapes.measure_shapes(workload, name_filter)


main()
