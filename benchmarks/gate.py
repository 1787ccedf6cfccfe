"""Prints the gate's error rates and cost on simulated suites: `python -m benchmarks.gate`."""

import click

from gate_simulation import SHAPES, break_one_case, decrease_mean_score, keep_means, measure_gate

_COLUMNS = (
    *("Suite", "Compared with", "Suites", "Unchanged agent fails", "Its cost"),
    *("One broken case is named", "Most batches for it", "A drop of 10 points is caught"),
)


@click.command()
@click.option(
    "--suites",
    "max_suite_count",
    default=2000,
    help="For each shape of up to 100 cases; fewer for more.",
)
@click.option("--seed", default=1)
@click.option(
    "--only", "name_filter", default="", help="Only the shapes whose name contains this text."
)
def main(max_suite_count: int, seed: int, name_filter: str) -> None:
    """Print a Markdown table. A shape has 100 cases unless its name has another number."""
    click.echo(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for name, shape in SHAPES.items():
        if name_filter not in name:
            continue
        suite_count = max(min(max_suite_count, max_suite_count * 200 // shape.case_count), 1)
        for flag in ("--base", "--baseline"):
            unchanged_rates, broken_case_rates, decrease_rates = (
                measure_gate(
                    shape,
                    change_means,
                    can_rerun_base=flag == "--base",
                    suite_count=count,
                    seed=seed,
                )
                for change_means, count in (
                    (keep_means, suite_count),
                    (break_one_case, suite_count // 4 + 1),
                    (decrease_mean_score, suite_count // 4 + 1),
                )
            )
            click.echo(
                f"| {name} | `{flag}` | {suite_count:,} | {unchanged_rates.failure_rate:.1%} "
                f"| {unchanged_rates.cost:.2f} | {broken_case_rates.failure_rate:.0%} "
                f"| {broken_case_rates.max_batch_count} | {decrease_rates.failure_rate:.0%} |"
            )


if __name__ == "__main__":
    main()
