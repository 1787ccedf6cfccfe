"""Loads manifests: discovers and parses the files, substitutes variables, validates, builds."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from uip_evalsync.errors import EvalsyncError, Location, ManifestError, Problem
from uip_evalsync.manifest.agents import build_agent
from uip_evalsync.manifest.builder import SuiteBuilder, build_process
from uip_evalsync.manifest.defaults import find_declaration, find_variables
from uip_evalsync.manifest.discovery import discover_manifests
from uip_evalsync.manifest.lint import lint_manifest
from uip_evalsync.manifest.problem_groups import group_problems
from uip_evalsync.manifest.rules import RuleChecker
from uip_evalsync.manifest.schema import check_schema
from uip_evalsync.model.objects import Desired, Manifest
from uip_evalsync.sources.edit.transaction import check_no_partial_update
from uip_evalsync.sources.includes import ManifestAssembler
from uip_evalsync.sources.limits import (
    DEPTH_LIMIT_MESSAGE,
    MAX_DEPTH,
    MAX_VALUES,
    VALUE_LIMIT_MESSAGE,
)
from uip_evalsync.sources.sandbox import Sandbox
from uip_evalsync.sources.scalars import UnusableNumberError, parse_plain_scalar
from uip_evalsync.sources.tree import INVALID, AnnotatedValue, VariableReference, iter_members
from uip_evalsync.text.redaction import register_secrets
from uip_evalsync.text.wording import format_list, suggest_closest
from uip_evalsync.values import Json, JsonObject, KeyPath, group_by

_STRING_PREFIX = "!!str "


def load_manifests(
    paths: Iterable[Path],
    environment: str | None,
    variables: Mapping[str, str],
    *,
    use_all_environments: bool = False,
) -> tuple[Manifest, ...]:
    """Load the manifests under `paths`. Raise ManifestError with every problem in every file.

    `environment` defaults to EVALSYNC_ENV. If neither is set, `use_all_environments` returns a
    manifest once for each of its environments.
    """
    origin = " (from EVALSYNC_ENV)" if environment is None else ""
    if environment is None:
        environment = os.environ.get("EVALSYNC_ENV", "").strip() or None
    overrides = parse_overrides(variables)
    manifests: list[Manifest] = []
    problems: list[Problem] = []
    variable_names: set[str] = set()
    for path, sandbox in discover_manifests(paths):
        check_no_partial_update(path)
        try:
            document = Document(path, sandbox)
            variable_names |= document.variables
            environments = document.environments
            if environment is not None or not use_all_environments:
                environments = [document.select_environment(environment, origin)]
        except ManifestError as error:
            problems += error.problems
            continue
        for name in environments:
            try:
                manifest = document.build_manifest(name, overrides)
                warnings = tuple(lint_manifest(manifest, document.tree, document.tables))
                manifests.append(replace(manifest, warnings=warnings))
            except ManifestError as error:
                problems += error.problems
    problems += _check_duplicate_processes(manifests)
    if problems:
        raise ManifestError(*problems)
    if unknown_names := overrides.keys() - variable_names:
        name = min(unknown_names)
        hint = suggest_closest(name, variable_names)
        raise EvalsyncError(f"--var {name}: no manifest has a variable of that name", hint)
    return tuple(manifests)


def parse_overrides(variables: Mapping[str, str]) -> dict[str, AnnotatedValue]:
    """Parse each `--var` value in `variables` as a plain scalar, or after `!!str ` as a string."""
    register_secrets({name: text.removeprefix(_STRING_PREFIX) for name, text in variables.items()})
    overrides = {}
    for name, text in variables.items():
        try:
            text.encode()
            value = parse_plain_scalar(text, refuse_rounding=True)
            value = value.removeprefix(_STRING_PREFIX) if type(value) is str else value
            overrides[name] = AnnotatedValue(value, literal=text, variable=name)
        except UnusableNumberError as error:
            hint = f"to send it as text, write --var '{name}={_STRING_PREFIX}VALUE'"
            raise EvalsyncError(f"--var {name}: {error}", hint) from None
        except UnicodeEncodeError as error:
            raise EvalsyncError(f"--var {name}: {error}") from None
    return overrides


def describe_duplicate_process(manifest: Manifest, first_manifest: Manifest) -> Problem:
    """Return the problem that `manifest` has the same process as `first_manifest`."""
    return Problem(
        manifest.get_location(None, ("process",)),
        f"this process already has a manifest: {first_manifest.get_location(None, ('process',))}",
        "one manifest describes a whole process; read its parts with !include",
    )


def _check_duplicate_processes(manifests: list[Manifest]) -> Iterator[Problem]:
    for group in group_by(manifests, lambda manifest: manifest.process.identity).values():
        for index, manifest in enumerate(group):
            for earlier_manifest in group[:index]:
                # A manifest without environments is loaded together with every environment.
                if len({manifest.environment, earlier_manifest.environment} - {""}) <= 1:
                    yield describe_duplicate_process(manifest, earlier_manifest)
                    break


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LoadedManifest(Manifest):
    document: Document
    """The parsed files, which `pull --update` edits."""


class Document:
    """One manifest, parsed once and built for any of its environments."""

    def __init__(self, path: Path, sandbox: Sandbox) -> None:
        assembler = ManifestAssembler(sandbox)
        self.path = path
        self._sandbox = sandbox
        self.root = assembler.load_manifest(path)
        self.contents = assembler.contents
        self.tables = assembler.tables
        self.tree = assembler.tree
        self._check_root()
        self._environment_vars = _coerce_mapping(self.root.get("environments"))
        self.environments = list(self._environment_vars) or [""]
        scopes = map(_coerce_mapping, (self.root.get("vars"), *self._environment_vars.values()))
        self.variables = frozenset(name for name, _ in self.tree.variables).union(*scopes)

    def select_environment(self, environment: str | None, origin: str = "") -> str:
        """Validate `environment`, which `origin` set. Return "" if the manifest declares none."""
        if not self._environment_vars:
            return ""
        if environment in self._environment_vars:
            return str(environment)
        message = "this manifest needs an environment"
        hint = f"choose one with --env: {format_list(self.environments)}"
        if environment is not None:
            message = f"there is no environment {environment!r}{origin}"
            hint = suggest_closest(environment, self.environments, hint)
        location = self.tree.get_location(self.root, "environments")
        raise ManifestError(Problem(location, message, hint))

    def build_manifest(self, environment: str, overrides: Mapping[str, AnnotatedValue]) -> Manifest:
        """Build the manifest for `environment`. Raise ManifestError with all of its problems."""
        tree = self.tree
        values = dict(self._collect_variables(environment), **overrides)
        root = tree.substitute_variables(self.root, values)
        problems = [*tree.problems, *self._check_variables(root, environment, values)]
        problems += check_schema(root, tree)
        suite = SuiteBuilder(tree).build_suite(root)
        problems += RuleChecker(root, suite, tree).find_problems()
        if problems:
            raise ManifestError(*group_problems(problems))

        def locate_value(desired: Desired | None, path: KeyPath) -> Location:
            declaration = find_declaration(desired, path, tree) if desired else root
            return tree.locate_path(declaration, path)

        return LoadedManifest(
            document=self,
            path=self.path,
            process=build_process(root["process"], tree),
            suite=suite,
            get_location=locate_value,
            tenant=tree.get_text(root, "tenant"),
            prune=root.get("prune", False),
            exclude=tuple(root.get("exclude", ())),
            agent=root.get("agent") and build_agent(root["agent"], self.path, self._sandbox, tree),
            environment=environment,
            variables=self.variables,
            get_variables_at=partial(find_variables, tree=tree),
            overrides={name: str(override.literal) for name, override in overrides.items()},
            files=frozenset(self.contents),
            is_backup=root.get("backup", False),
        )

    def _check_root(self) -> None:
        """Raise ManifestError if the root value is too malformed to build a manifest from."""
        location, tree = Location(str(self.path)), self.tree
        if type(self.root) is not dict:
            if self.root is not INVALID:
                hint = "a manifest starts with `apiVersion: evalsync/v1`"
                tree.report_problem(location, "this file is not a manifest", hint)
            raise ManifestError(*tree.problems)
        if "formatVersion" in self.root and "apiVersion" not in self.root:
            message = "this file is a saved plan or a backup's raw objects, not a manifest"
            hint = "pass a plan with --plan FILE; to restore a backup, pass the .yaml beside it"
            raise ManifestError(Problem(location, message, hint))
        _check_no_variables([self.root.get("vars"), self.root.get("environments")], set())

    def _collect_variables(self, environment: str) -> Iterator[tuple[str, AnnotatedValue]]:
        """Yield the name and the value of each entry of `vars`, and then of `environment`."""
        scopes = self.root.get("vars"), self._environment_vars.get(environment)
        for scope in map(_coerce_mapping, scopes):
            for name in scope:
                value = self.tree.get_annotated(scope, name)
                origin = self.tree.locate_path(scope, (name,))
                yield name, value._replace(origin=origin, variable=name)

    def _check_variables(
        self, root: JsonObject, environment: str, values: Mapping[str, AnnotatedValue]
    ) -> Iterator[Problem]:
        """Yield a problem for each `!var` that `values` lacks. Raise if `root` exceeds a limit."""
        scope = f" in environment {environment!r}" if environment else ""
        for name, location in self.tree.variables:
            if name not in values:
                default_hint = f"set it under vars, or pass --var {name}=VALUE"
                hint = suggest_closest(name, values, default_hint)
                yield Problem(location, f"the variable {name!r} is not set{scope}", hint)
            elif self.tree.size_cache.measure_value(values[name].value) != (1, 0):
                # The parser counted the reference as one value.
                size, depth = self.tree.size_cache.measure_value(root)
                if size > MAX_VALUES or depth > MAX_DEPTH:
                    message = VALUE_LIMIT_MESSAGE if size > MAX_VALUES else DEPTH_LIMIT_MESSAGE
                    raise ManifestError(Problem(location, message))


def _check_no_variables(value: Json, visited_ids: set[int]) -> None:
    """Raise ManifestError if `value` contains a `!var`. Skip the containers in `visited_ids`."""
    if type(value) is VariableReference:
        hint = "share the value with an anchor instead"
        raise ManifestError(Problem(value.location, "a variable cannot be set from !var", hint))
    if type(value) in (dict, list) and id(value) not in visited_ids:
        visited_ids.add(id(value))
        for _, child in iter_members(value):
            _check_no_variables(child, visited_ids)


def _coerce_mapping(value: Json) -> JsonObject:
    """Return `value` if it is a mapping, else {}. The schema check reports the wrong type."""
    return value if type(value) is dict else {}
