"""Lint rules for mistakes that the service accepts, but that break a run or skew its scores."""

from uip_evalsync.errors import Problem
from uip_evalsync.manifest.lint.eval_sets import check_eval_set
from uip_evalsync.manifest.lint.evaluators import check_evaluator
from uip_evalsync.manifest.lint.inputs import check_id_like_numbers, check_sheet_rules
from uip_evalsync.manifest.lint.warnings import WarningLog
from uip_evalsync.model.objects import Manifest
from uip_evalsync.sources.tree import Tree
lazy from uip_evalsync.sources.tables import Table


def lint_manifest(manifest: Manifest, tree: Tree, tables: list[Table]) -> list[Problem]:
    """Return the warnings for `manifest`, which was parsed into `tree` and `tables`."""
    log = WarningLog(manifest, tree)
    checkers = {
        evaluator.name: checker
        for evaluator in manifest.suite.evaluators or ()
        if (checker := check_evaluator(evaluator, log))
    }
    for eval_set in manifest.suite.eval_sets or ():
        log.eval_set = eval_set
        check_eval_set(eval_set, checkers, log)
        if tree.has_id_like_numbers:
            check_id_like_numbers(eval_set.evaluations or (), log)
        if any(table.rows.warnings for table in tables):
            check_sheet_rules(eval_set.evaluations or (), log)
    return log.build_problems()
