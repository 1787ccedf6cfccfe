"""`evalsync plan` and `drift`, which compare the manifests with the service."""

from typing import Any

import click

from uip_evalsync.cli import options
from uip_evalsync.cli.console import ExitCode
from uip_evalsync.cli.invocation import Invocation
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.model.plans import Plan
from uip_evalsync.text.wording import format_count

_PLAN_EXAMPLES = """\b
Examples:
  evalsync plan
  evalsync plan --env production --out plan.json --out plan.md
  evalsync plan --target "evalSet/Smoke*" --detailed-exitcode"""
_DRIFT_EXAMPLES = """\b
Examples:
  evalsync drift --env production
  evalsync drift --out drift.md"""


@click.command(epilog=_PLAN_EXAMPLES)
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 2 if apply would write.")
@options.planning
def plan(detailed_exitcode: bool, **option_values: Any) -> ExitCode:
    """Show what apply would change. Never writes to the service.

    PATH is a manifest, or a directory to search for *.evalsync.yaml. Default: this directory.
    """
    changes = _show_plan(Invocation(**option_values)).changes
    return ExitCode.DIFFERENCES if detailed_exitcode and changes else ExitCode.OK


@click.command(epilog=_DRIFT_EXAMPLES)
@options.flag("--allow-unverified", help="Succeed even if uip cannot read some fields.")
@options.planning
def drift(allow_unverified: bool, **option_values: Any) -> ExitCode:
    """Report what was changed on the service. Exits with 2 if anything was.

    Unlike plan, it counts live objects that no manifest lists.
    """
    plan = _show_plan(Invocation(**option_values, is_drift=True))
    unverified_count = sum(bool(change.unverified_fields) for change in plan.changes)
    if unverified_count and not allow_unverified:
        objects = format_count(unverified_count, "object")
        raise EvalsyncError(
            f"{objects} could not be checked in full, and may have drifted",
            "use --backend http, or accept that with --allow-unverified",
        )
    return ExitCode.DIFFERENCES if plan.drift else ExitCode.OK


def _show_plan(invocation: Invocation) -> Plan:
    manifests = invocation.load_manifests(show_warnings=False)
    output = invocation.create_output(manifests)
    with invocation.connect_backend() as backend:
        plan = invocation.make_plan(manifests, backend)
    invocation.show_warnings(plan)
    output.write_report(invocation.build_report(plan))
    return plan
