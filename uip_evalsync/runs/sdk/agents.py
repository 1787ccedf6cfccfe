"""Runs agents' code with UiPath's SDK, optionally against a base."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from copy import replace
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

from uip_evalsync.backends.base import Progress
from uip_evalsync.errors import EvalsyncError
from uip_evalsync.files import is_directory, is_regular_file, path_exists
from uip_evalsync.manifest.agents import get_agent
from uip_evalsync.manifest.load import Document, parse_overrides
from uip_evalsync.model.objects import Manifest, PlanRequest
from uip_evalsync.runs import selection
from uip_evalsync.runs.comparison import SuiteComparison, compare_with_baseline
from uip_evalsync.runs.execution import execute_run
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.runner import TrialLog
from uip_evalsync.runs.scores import SetResult
from uip_evalsync.runs.sdk.base_checkout import Base, has_agent, open_base
from uip_evalsync.runs.sdk.installation import install_projects
from uip_evalsync.runs.sdk.process import Checkout, find_program, register_agent_secrets
from uip_evalsync.runs.sdk.runner import SdkRunner
from uip_evalsync.runs.sdk.suite import SdkSuiteBuilder
from uip_evalsync.runs.selection import SelectedSet
from uip_evalsync.runs.settings import RunSettings
from uip_evalsync.sources.git import find_work_tree
from uip_evalsync.sources.sandbox import Sandbox
from uip_evalsync.values import group_by


class _Agent(NamedTuple):
    """An agent's project, and the sets of its manifest to run it on."""

    manifest: Manifest
    project: Path
    sets: Sequence[SelectedSet]
    base: str | None
    """A git ref, or the directory of a second copy of `project`."""


def run_agents(
    request: PlanRequest,
    selected_sets: Sequence[SelectedSet],
    settings: RunSettings,
    parallelism: int | None,
    progress: Progress,
) -> Run:
    """Run `selected_sets` under one gate. All checks precede the start of the first agent."""
    if not selected_sets:
        return Run("sdk", ".", warnings=(selection.NO_FAILURES_WARNING,))
    warnings = list(selection.describe_excluded_sets(request))
    agents = _select_agents(selected_sets, settings.project, settings.base, warnings)
    if settings.install:
        paths = [agent.project for agent in agents]
        paths += (Path(agent.base) for agent in agents if agent.base)
        install_projects(list(filter(is_directory, paths)), progress)
    selection.check_excludes(request, None)
    sets: list[SetResult] = []
    runner_groups: list[list[SdkRunner]] = []
    comparison = SuiteComparison()
    with ExitStack() as stack:
        for agent in agents:
            builder = SdkSuiteBuilder(agent.manifest, agent.project)
            sdk_sets = builder.build_sets(agent.sets, settings.skip_unsupported, parallelism)
            warnings += builder.warnings
            checkout = _open_project(agent, settings.entrypoint)
            runner = SdkRunner(dict(enumerate(sdk_sets, len(sets))), checkout, settings.timeout)
            sets += runner.sets.values()
            if agent.base is None:
                runner_groups.append([runner])
            else:
                base = stack.enter_context(open_base(agent.base, checkout, agent.manifest.path))
                base = _compare_with_base(agent, base, sets, comparison)
                runner_groups += _group_with_base(runner, agent.base, base, warnings)
        selection.check_excludes(request, sets)
        if settings.baseline:
            comparison = compare_with_baseline(request.manifests, sets, settings.baseline)
        location = ", ".join(dict.fromkeys(agent.project.as_posix() for agent in agents))
        trial_log = TrialLog(runner_groups, settings.retries, threading.Event(), progress)
        run = Run("sdk", location, warnings=tuple(warnings))
        return execute_run(run, request.manifests, trial_log, comparison, settings)


def _select_agents(
    sets: Sequence[SelectedSet], project: Path | None, base: str | None, warnings: list[str]
) -> list[_Agent]:
    """Return an agent for each manifest of `sets`. `project` overrides its directory."""
    groups = group_by(sets, lambda selected_set: selected_set.manifest.path)
    if project and len(groups) > 1:
        raise EvalsyncError(
            f"--project scores one agent, but {len(groups)} manifests have sets to run",
            "name that agent's manifest, or give each manifest an `agent` and omit --project",
            map(str, groups),
        )
    has_any_agent = any(selected_set.manifest.agent for selected_set in sets)
    agents = []
    for path, group in groups.items():
        manifest = group[0].manifest
        if has_any_agent and not manifest.agent:
            cause = f"{path} names no agent, so its sets were not run"
            warnings.append(f"{cause}; --deployed runs them")
        elif is_directory(directory := project or get_agent(manifest).project):
            agents.append(_Agent(manifest, directory, group, base))
        else:
            hint = "pass the directory of the agent's code"
            raise EvalsyncError(f"{directory} is not a directory", hint)
    if base and is_directory(Path(base)):
        return _assign_base_directories(agents, Path(base), warnings)
    return agents


def _assign_base_directories(agents: list[_Agent], base: Path, warnings: list[str]) -> list[_Agent]:
    """If `base` is a copy of the whole repository, give each of `agents` its directory in it."""
    root = find_work_tree(agents[0].manifest.path.resolve()) or Path.cwd()

    def map_to_base(path: Path) -> Path:
        return base / path.resolve().relative_to(root, walk_up=True)

    paths = (path for agent in agents for path in (agent.project, agent.manifest.path))
    is_repository_copy = all(path.resolve().is_relative_to(root) for path in paths) and any(
        path_exists(map_to_base(agent.manifest.path)) and is_directory(map_to_base(agent.project))
        for agent in agents
    )
    if not is_repository_copy:
        if len({agent.project.resolve() for agent in agents}) > 1:
            hint = "give a git ref or a copy of the repository, or select one agent with --target"
            raise EvalsyncError(f"--base {base} is not a base for {len(agents)} agents", hint)
        return agents
    assigned_agents = []
    for agent in agents:
        directory = map_to_base(agent.project)
        if not (has_base := is_directory(directory)):
            warnings.append(f"{base} has no agent in {agent.project} yet, so only minScore counts")
        assigned_agents.append(agent._replace(base=str(directory) if has_base else None))
    return assigned_agents


def _open_project(agent: _Agent, entrypoint: str | None) -> Checkout:
    """Return the current code of `agent`, with `entrypoint` or else that of its manifest."""
    entrypoint = entrypoint or (agent.manifest.agent and agent.manifest.agent.entrypoint) or ""
    if entrypoint.startswith("-"):
        raise EvalsyncError(f"{entrypoint!r} is not the name of an entry point")
    register_agent_secrets(agent.project)
    return Checkout(agent.project, find_program(agent.project), entrypoint)


def _group_with_base(
    runner: SdkRunner, base_name: str, base: Base, warnings: list[str]
) -> list[list[SdkRunner]]:
    """Return `runner` and its counterpart for `base`, in one group if that is safe."""
    if not has_agent(base.checkout.directory, runner.checkout.directory):
        cause = f"the base {base_name} has no agent yet"
        warnings.append(f"{cause}, so nothing is compared and only minScore counts")
        return [[runner]]
    warnings += base.warnings
    register_agent_secrets(base.checkout.directory)
    base_runner = replace(runner, checkout=base.checkout, base_name=base_name)
    # A limit of 1 means that the agent cannot run concurrently. The sides share a higher one.
    if any(sdk_set.max_workers == 1 for sdk_set in runner.sdk_sets.values()):
        return [[runner], [base_runner]]
    return [[replace(runner, side_count=2), replace(base_runner, side_count=2)]]


def _compare_with_base(
    agent: _Agent, base: Base, sets: list[SetResult], comparison: SuiteComparison
) -> Base:
    """Add the changed tests of `agent` to `comparison`, and return `base` with the agent's code."""
    manifest, directory = agent.manifest, base.checkout.directory
    relative_path = manifest.path.resolve().relative_to(agent.project.resolve(), walk_up=True)
    path, consequence = (directory / relative_path).resolve(), "so changed tests cannot be listed"
    if not is_regular_file(path):
        if base.root:
            comparison.warnings.append(f"{agent.base} has no {manifest.path}, {consequence}")
        return base
    try:
        root = base.root or find_work_tree(path.parent) or Path(commonpath((directory, path)))
        document = Document(path, Sandbox(root))
        environment = document.select_environment(manifest.environment or None)
        old_manifest = document.build_manifest(environment, parse_overrides(manifest.overrides))
        if old_manifest.agent and not has_agent(directory, agent.project):
            # The agent has moved, which must not disable the gate.
            directory, env_file = get_agent(old_manifest).project, agent.project.resolve() / ".env"
            checkout = base.checkout._replace(directory=directory, env_file=env_file)
            base = base._replace(checkout=checkout)
        comparison.add_manifest(
            manifest, sets, SdkSuiteBuilder(old_manifest, directory).define_sets()
        )
    except EvalsyncError:
        comparison.warnings.append(f"{manifest.path} does not load on {agent.base}, {consequence}")
    return base
