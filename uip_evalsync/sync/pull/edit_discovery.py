"""Makes plans that show every edit on the service, including renames and the cases of new sets."""

from collections import Counter
from dataclasses import replace

from uip_evalsync.client.session import Session
from uip_evalsync.kinds import Kind
from uip_evalsync.model.objects import Desired, Manifest, PlanRequest, Suite
from uip_evalsync.model.plans import Change, ProcessPlan
from uip_evalsync.sync.plan.make_plan import make_plan
from uip_evalsync.sync.pull.adoption import check_reads_all_fields


def plan_with_renames(session: Session, request: PlanRequest) -> list[RenameProbe]:
    """Plan `request` repeatedly, until no plan shows another new set or rename."""
    probes = {manifest.path: RenameProbe(manifest) for manifest in request.manifests}
    while True:
        manifests = tuple(probe.build_manifest() for probe in probes.values())
        probe_request = replace(request, manifests=manifests, prune=False)
        plans = make_plan(session, probe_request, should_explain_all=True).processes
        check_reads_all_fields(session.backend)
        stale_plans = [plan for plan in plans if probes[plan.path].record_plan(plan)]
        if not stale_plans:
            return [probes[plan.path] for plan in plans]


class RenameProbe:
    """Extends `manifest` with the new sets and the unrecorded renames that plans have shown."""

    plan: ProcessPlan
    """The latest plan."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.renames: dict[tuple[Kind, str], str | None] = {}
        """The live name of each rename candidate, or None once it has proved implausible."""
        self.undeclared_sets: dict[str, Change] = {}

    def build_manifest(self) -> Manifest:
        """Return `manifest` with the renames found so far, and an empty set for each new one."""

        def add_live_name(desired_object: Desired) -> Desired:
            live_name = (
                self.renames.get((desired_object.kind, desired_object.name))
                or desired_object.renamed_from
            )
            return desired_object._replace(renamed_from=live_name, prune=None)

        evaluators, eval_sets = self.manifest.suite.evaluators, self.manifest.suite.eval_sets
        placeholders = (
            Desired(Kind.EVAL_SET, name, {"name": name}, evaluations=(), schedules=())
            for name in self.undeclared_sets
        )
        suite = Suite(
            evaluators and tuple(map(add_live_name, evaluators)),
            None if eval_sets is None else (*map(add_live_name, eval_sets), *placeholders),
        )
        return replace(self.manifest, suite=suite, prune=False)

    def record_plan(self, plan: ProcessPlan) -> bool:
        """Record the renames and new sets in `plan`. Return whether it must be made again."""
        self.plan, old_state = plan, (self.renames.copy(), len(self.undeclared_sets))
        # A set equals its rename candidate only after the evaluators in it are matched.
        for kind in (Kind.EVALUATOR, Kind.EVAL_SET):
            for create, undeclared_change in pair_renames(plan, kind):
                self.renames.setdefault((kind, create.name), undeclared_change.name)
            if self.renames != old_state[0]:
                return True
        # Unrelated sets may have equal fields, so a renamed one must also have half of its cases.
        cases = (create for create in plan.creates if create.kind is Kind.EVALUATION)
        missing_counts = Counter(
            get_set_name(case) for case in cases if not case.rename_candidate_id
        )
        for eval_set in self.manifest.suite.eval_sets or ():
            is_implausible = missing_counts[eval_set.name] * 2 > len(eval_set.evaluations or ())
            if is_implausible and (eval_set.kind, eval_set.name) in self.renames:
                self.renames[eval_set.kind, eval_set.name] = None
        declared_names = {"", *(eval_set.name for eval_set in plan.declared_sets)}
        for undeclared_change in plan.unmanaged:
            if (
                undeclared_change.kind is Kind.EVAL_SET
                and undeclared_change.name not in declared_names
            ):
                self.undeclared_sets[undeclared_change.name] = undeclared_change
        return (self.renames, len(self.undeclared_sets)) != old_state


def list_undeclared_objects(plan: ProcessPlan) -> list[Change]:
    """Return the changes of `plan` for live objects that the manifest does not declare."""
    return [change for change in (*plan.changes, *plan.unmanaged) if change.desired is None]


def pair_renames(plan: ProcessPlan, kind: Kind) -> list[tuple[Change, Change]]:
    """Pair each create of `kind` in `plan` with its rename candidate, if that was edited."""
    undeclared_changes = {
        undeclared_change.id: undeclared_change
        for undeclared_change in list_undeclared_objects(plan)
        if undeclared_change.edits and undeclared_change.kind is kind
    }
    creates = (
        create for create in plan.creates if create.rename_candidate_id in undeclared_changes
    )
    return [(create, undeclared_changes[create.rename_candidate_id]) for create in creates]


def get_set_name(change: Change) -> str:
    return change.parent.name if change.parent else ""
