"""Resolves the `agent` key: the directory of the project that `run` and `export` use."""

from pathlib import Path

from uip_evalsync.errors import ManifestError, Problem
from uip_evalsync.files import is_directory
from uip_evalsync.model.objects import Agent, Manifest
from uip_evalsync.sources.sandbox import Sandbox, is_network_path
from uip_evalsync.sources.tree import Tree
from uip_evalsync.values import JsonObject


def build_agent(
    declaration: JsonObject, manifest_path: Path, sandbox: Sandbox, tree: Tree
) -> Agent:
    """Return the agent in `declaration`. Raise ManifestError if it is outside the git work tree.

    Outside git the sandbox depends on the command's PATH, so only `get_agent` refuses.
    """
    project = Path(declaration["project"])
    if not (is_outside := is_network_path(declaration["project"])):
        project = Path(sandbox.resolve_name(str(manifest_path), declaration["project"]))
        is_outside = not sandbox.files.resolve_path(project).is_relative_to(sandbox.root)
    if is_outside and sandbox.files.is_strict and sandbox.is_work_tree:
        message = f"agent.project {declaration['project']} lies outside the git work tree"
        hint = "the path is relative to the manifest; or omit `agent` and pass --project"
        raise ManifestError(Problem(tree.locate_path(declaration, ("project",)), message, hint))
    return Agent(project, declaration.get("entrypoint"), is_outside)


def get_agent(manifest: Manifest) -> Agent:
    """Return the agent of `manifest`. Raise ManifestError unless it names a usable directory."""
    agent = manifest.agent
    if agent is None:
        location, message = manifest.get_location(None, ()), "this manifest names no agent"
        hint = "add `agent: {project: DIRECTORY}`, or pass the manifest with --project"
        raise ManifestError(Problem(location, message, hint))
    if agent.is_outside:
        message = f"agent.project {agent.project} lies outside the given directory"
        hint = "pass a directory that contains the manifest and the agent, or pass --project"
    elif not is_directory(agent.project):
        message = f"agent.project {agent.project} is not a directory"
        hint = "the path is relative to the manifest"
    else:
        return agent
    raise ManifestError(Problem(manifest.get_location(None, ("agent", "project")), message, hint))
