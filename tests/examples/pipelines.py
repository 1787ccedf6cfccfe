"""Runs the example pipelines' own steps: each job in a fresh clone, joined only by artifacts.

GitHub's conditions are evaluated. For GitLab and Azure, this module lists the jobs of each event.
"""

import json
import re
import shutil
from contextlib import contextmanager
from copy import copy
from fnmatch import fnmatch
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from tempfile import mkdtemp

import yaml

from fakes.github import BASH, PULL_REQUEST, expand_expressions, is_enabled, read_outputs
from fakes.service import CLIENT_ID, CLIENT_SECRET
from workspace import REPOSITORY

PIPELINES_DIRECTORY = REPOSITORY / "examples" / "pipelines"
WORKFLOWS = sorted((PIPELINES_DIRECTORY / "github/.github/workflows").iterdir())
GITLAB_PATH = PIPELINES_DIRECTORY / "gitlab/.gitlab-ci.yml"
AZURE_PATH = PIPELINES_DIRECTORY / "azure-devops/azure-pipelines.yml"
PASSPHRASE = "a passphrase of more than 32 characters, with $igns"
_GH_SCRIPT = """#!/bin/sh
case "$1 $2" in
  "api repos/acme/evals/git/ref/heads/main") git -C "$ORIGIN" rev-parse main ;;
  "pr list") if [ -f "$STATE/request" ]; then echo 7; fi ;;
  "pr create") test ! -f "$STATE/request" && shift 9 && cp "$1" "$STATE/request" ;;
  "pr edit") cp "$5" "$STATE/request" ;;
  "pr close") rm "$STATE/request" ;;
  *) exit 1 ;;
esac
"""
_UV_SCRIPT = """#!/bin/sh
echo "$(basename "$PWD") $1" >> "$STATE/uv-calls"
pwd
"""
# Installation is skipped: the tests provide what the jobs would install.
_INSTALL_COMMAND = re.compile(r"python -I -m pip install .*")
# A step's `evalsync` is run by the test's own process, which avoids an interpreter start-up.
_CALL_MARKER = "evalsync is called\n"
_RELAY_SCRIPT = f"""exec 8>&1 9<&0
evalsync() {{
  printf '%s\\0' "$@" > "$STATE/arguments"
  env -0 > "$STATE/environment"
  printf '{_CALL_MARKER}' >&8
  read -r code <&9
  return "$code"
}}
"""


class _Loader(yaml.CSafeLoader):
    """Reads GitLab's !reference as a tuple."""


_Loader.add_constructor("!reference", lambda loader, node: tuple(loader.construct_sequence(node)))


def read_pipeline(path, inputs=None):
    """Parse the pipeline at `path`, substituting GitLab's `inputs` if there are any."""
    text = path.read_text(encoding="utf-8")
    for name, value in (inputs or {}).items():
        text = text.replace(f"$[[ inputs.{name} ]]", json.dumps(value))
    *header, body = yaml.load_all(text, _Loader)
    return header[0] | body if header else body


class Pipeline:
    """The events are `review`, `merge`, `schedule` and `score`."""

    allows_pushes = True
    script_directory = None
    record_prefix = "refs/evalsync/"

    def __init__(self, project, github, temporary_directory):
        self.secrets = {"UIPATH_CLIENT_SECRET": CLIENT_SECRET, "EVALSYNC_PASSPHRASE": PASSPHRASE}
        self.variables = {"UIPATH_URL": project.service.url, "UIPATH_CLIENT_ID": CLIENT_ID}
        self.artifacts = {}
        self.state_directory = temporary_directory / "state"
        """State that persists between runs, such as GitHub's nightly pull request."""
        self.log = ""
        self.github, self._project, self._temporary_directory = github, project, temporary_directory
        self.state_directory.mkdir()
        for name, script in (("gh", _GH_SCRIPT), ("uv", _UV_SCRIPT)):
            (self.state_directory / name).write_text(script)
            (self.state_directory / name).chmod(0o755)
        # Start no gpg-agent, and use the minimum iteration count for key derivation.
        (temporary_directory / "gpg.conf").write_text(
            "no-autostart\nno-symkey-cache\ns2k-count 65536\n"
        )
        project.write_file("api-profile.yaml", "{}")
        if self.script_directory:
            shutil.copytree(self.script_directory, project.directory / self.script_directory.name)
        self.origin = temporary_directory / "origin.git"
        project.run_git("init", "--quiet", "--bare", "--template=", "-b", "main", self.origin)
        self.run_origin_git("config", "receive.autogc", "false")
        self.push_commit()

    def push_commit(self):
        """Commit the project, and push it to `origin`."""
        self._project.commit_files()
        self._project.run_git("push", "--quiet", self.origin, "main")
        self.sha = self._project.run_git("rev-parse", "HEAD").strip()

    @property
    def reports(self):
        """The Markdown artifacts and Azure's uploaded summaries, by file name."""
        summaries = map(Path, re.findall(r"task\.uploadsummary\](.*)", self.log))
        return {path.name: path.read_text("utf-8") for path in summaries} | {
            file: content.decode()
            for (_, file), content in self.artifacts.items()
            if file.endswith(".md")
        }

    def run_origin_git(self, *arguments):
        return self._project.run_git("-C", self.origin, *arguments).strip()

    def list_records(self):
        return self.run_origin_git("for-each-ref", self.record_prefix).splitlines()

    def run_event(self, event, max_deletes="", overwrite_edits=False):
        """Run the jobs of `event` until one fails, and return its exit code, or 0."""
        self.artifacts, self.log = {}, ""
        return next(filter(None, self.run_jobs(event, max_deletes, overwrite_edits)), 0)

    def run_nightly_jobs(self):
        """Run both independent jobs of the `schedule` event, and return their exit codes."""
        self.artifacts, self.log = {}, ""
        return list(self.run_jobs("schedule", max_deletes="", overwrite_edits=False))

    @contextmanager
    def _restrict_pushes(self, is_authorized):
        """Make `origin` reject pushes unless `is_authorized` and `allows_pushes` are set."""
        hook = self.origin / "hooks/pre-receive"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{'true' if is_authorized and self.allows_pushes else 'false'}")
        hook.chmod(0o755)
        yield
        hook.unlink()

    def clone_repository(self, depth=0):
        job, origin = copy(self._project), self.origin
        job.directory = Path(mkdtemp(dir=self._temporary_directory), "checkout")
        # A clone from a path is faster, but ignores --depth.
        source = [f"--depth={depth}", origin.as_uri()] if int(depth) else [origin]
        flags = ("--quiet", "--template=", "--config=maintenance.auto=false")
        self._project.run_git("clone", *flags, *source, job.directory)
        job.env = {name: value for name, value in job.env.items() if "UIPATH" not in name}
        job.env["PATH"] = f"{self.state_directory}:{job.env['PATH']}"
        job.env |= {
            "GNUPGHOME": str(self._temporary_directory),
            "STATE": str(self.state_directory),
            "ORIGIN": str(origin),
        }
        job.env["TMPDIR"] = str(job.directory.parent)
        return job

    def run_bash(self, job, script, env):
        command = [*BASH, _RELAY_SCRIPT + _INSTALL_COMMAND.sub("", script)]
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT, "encoding": "utf-8"}
        with Popen(command, cwd=job.directory, env=job.env | env, **pipes) as shell:
            for line in shell.stdout:
                if line == _CALL_MARKER:
                    print(self._run_evalsync(), file=shell.stdin, flush=True)
                else:
                    self.log += line
        return shell.returncode

    def _run_evalsync(self):
        arguments, settings = (
            (self.state_directory / name).read_text("utf-8").split("\0")[:-1]
            for name in ("arguments", "environment")
        )
        step_project = copy(self._project)
        step_project.env = dict(setting.split("=", 1) for setting in settings)
        step_project.directory = Path(step_project.env["PWD"])
        result = step_project.run_cli(*arguments, expected_code=None)
        self.log += result.stdout + result.stderr
        return result.exit_code

    def upload_artifact(self, job, name, pattern):
        path = job.directory / pattern
        for file in path.parent.glob(path.name):
            self.artifacts[name, file.name] = file.read_bytes()

    def download_artifacts(self, directory, artifact_name=None):
        directory.mkdir(exist_ok=True)
        for (name, file), content in self.artifacts.items():
            if artifact_name in (None, name):
                (directory / file).write_bytes(content)


class GitHub(Pipeline):
    def run_jobs(self, event, max_deletes, overwrite_edits):
        name = {"review": "plan", "merge": "apply", "schedule": "drift"}.get(event, "score")
        [workflow] = [read_pipeline(path) for path in WORKFLOWS if path.stem == f"evalsync-{name}"]
        self._event = PULL_REQUEST if event in ("review", "score") else {}
        self._env = workflow.get("env", {})
        context = {
            "inputs.max-deletes": max_deletes,
            "inputs.overwrite-edits": "true" if overwrite_edits else "",
            "github.event_name": "pull_request" if self._event else "push",
            "github.ref": "refs/pull/7/merge" if self._event else "refs/heads/main",
            "github.repository": "acme/evals",
            "github.event.pull_request.head.repo.full_name": "acme/evals" if self._event else "",
        }
        groups = {"env": self._env, "vars": self.variables, "secrets": self.secrets}
        for group, values in groups.items():
            context |= {f"{group}.{key}": value for key, value in values.items()}
        exit_codes = {}
        for job_name, job in workflow["jobs"].items():
            dependencies = job.get("needs", [])
            dependencies = [dependencies] if isinstance(dependencies, str) else dependencies
            # A skipped job skips those that need it, as a failed one does.
            if not is_enabled(job, context, any(exit_codes.get(name, 1) for name in dependencies)):
                continue
            [(key, values)] = job.get("strategy", {}).get("matrix", {"": [""]}).items()
            if isinstance(values, str):
                values = json.loads(context[re.search(r"fromJSON\((.*)\)", values)[1]])
            for index, value in enumerate(values):
                job_context = context | {f"matrix.{key}": value, "strategy.job-index": index}
                with self._restrict_pushes(job.get("permissions", {}).get("contents") == "write"):
                    exit_code = self._run_steps(job["steps"], job_context)
                exit_codes[job_name] = exit_codes.get(job_name) or exit_code
                for output, expression in job.get("outputs", {}).items():
                    context[f"needs.{job_name}.outputs.{output}"] = expand_expressions(
                        expression, job_context
                    )
        return exit_codes.values()

    def _run_steps(self, steps, context):
        checkouts = [step["with"] for step in steps if "checkout" in step.get("uses", "")]
        job, exit_code = (
            self.clone_repository(checkouts[0].get("fetch-depth", 1) if checkouts else 1),
            0,
        )
        job.env |= self._env | {
            "GITHUB_OUTPUT": str(job.directory.parent / "output"),
            "GITHUB_PATH": str(job.directory.parent / "path"),
            "GITHUB_REPOSITORY": "acme/evals",
            "GITHUB_SHA": self.sha,
            "RUNNER_TEMP": str(job.directory.parent),
        }
        for step in steps:
            if is_enabled(step, context, exit_code):
                step_exit_code, outputs = self._run_step(job, step, context)
                exit_code = exit_code or step_exit_code
                context |= {
                    f"steps.{step.get('id')}.outputs.{key}": outputs[key] for key in outputs
                }
        return exit_code

    def _run_step(self, job, step, context):
        env, inputs = (
            {name: expand_expressions(value, context) for name, value in step.get(key, {}).items()}
            for key in ("env", "with")
        )
        action = step.get("uses", "").partition("@")[0]
        if "run" in step:
            output = Path(job.env["GITHUB_OUTPUT"])
            output.write_text("")
            return self.run_bash(job, step["run"], env), read_outputs(output)
        if action == "OWNER/evalsync":
            action_job = copy(job)
            action_job.env = job.env | env
            result = self.github.run_action(action_job, inputs, event=self._event)
            self.log += result.log
            return result.exit_code, result.outputs
        if action == "actions/upload-artifact":
            for path in filter(None, inputs["path"].splitlines()):
                self.upload_artifact(job, inputs["name"], path)
        elif action == "actions/download-artifact":
            self.download_artifacts(job.directory / inputs.get("path", ""), inputs["name"])
        return 0, {}


class GitLab(Pipeline):
    script_directory = GITLAB_PATH.parent / ".gitlab"

    def run_jobs(self, event, max_deletes, overwrite_edits):
        inputs = {"max-deletes": max_deletes, "edits": "overwrite" if overwrite_edits else "keep"}
        pipeline = self._read_with_includes(GITLAB_PATH, inputs)
        names = {"review": ["validate", "review"], "merge": ["plan", "apply"]}
        names["schedule"] = ["drift", "service-scores"]
        if event == "merge":
            [child_pipeline] = pipeline["deploy"]["trigger"]["include"]
            pipeline = self._read_with_includes(
                GITLAB_PATH.parent / child_pipeline["local"], child_pipeline["inputs"]
            )
        for name in names.get(event, ["score"]):
            spec = pipeline[name]
            while "extends" in spec:
                spec = pipeline[spec.pop("extends")] | spec
            env = pipeline["variables"] | spec["variables"] | self.variables
            env |= {"CI_COMMIT_SHA": self.sha, "CI_DEFAULT_BRANCH": "main"}
            env |= self.secrets if "environment" in spec else {}
            env |= {"CI_MERGE_REQUEST_DIFF_BASE_SHA": "HEAD~"}
            parts = [
                pipeline[part[0]][part[1]] if type(part) is tuple else [part]
                for part in spec["script"]
            ]
            script = "\n".join(line for part in parts for line in part)
            for entry in spec.get("parallel", {}).get("matrix", [{}]):
                yield self._run_job(name, spec, script, env | entry)

    def _read_with_includes(self, path, inputs):
        pipeline = read_pipeline(path, inputs)
        assert inputs.keys() == pipeline["spec"]["inputs"].keys()
        return read_pipeline(GITLAB_PATH.parent / pipeline["include"][0]["local"]) | pipeline

    def _run_job(self, name, spec, script, env):
        job = self.clone_repository(env.get("GIT_DEPTH", 1))
        self.download_artifacts(job.directory)
        exit_code = self.run_bash(job, script, env | {"CI_REPOSITORY_URL": job.env["ORIGIN"]})
        with self._restrict_pushes(spec.get("environment") == "$ENVIRONMENT"):
            self.run_bash(job, "\n".join(spec.get("after_script", [])), env)
        artifacts = spec.get("artifacts", {"paths": []})
        for pattern in artifacts["paths"]:
            if not exit_code or artifacts.get("when") == "always":
                self.upload_artifact(job, name, pattern)
        return exit_code


class Azure(Pipeline):
    attempt = 1
    script_directory = AZURE_PATH.parent / ".azure-pipelines"
    record_prefix = "refs/heads/evalsync-record/"

    def run_jobs(self, event, max_deletes, overwrite_edits):
        names = {"review": ["review"], "merge": ["plan", "apply"]}
        names["schedule"] = ["drift", "service_scores"]
        for name in names.get(event, ["score"]):
            yield from self.run_stage(name, max_deletes, overwrite_edits)

    def run_stage(self, name, max_deletes="", overwrite_edits=False):
        pipeline = read_pipeline(AZURE_PATH)
        defaults = {entry["name"]: entry["default"] for entry in pipeline["parameters"]}
        context = {
            "parameters.maxDeletes": max_deletes or defaults["maxDeletes"],
            "parameters.edits": "overwrite" if overwrite_edits else defaults["edits"],
        }
        [stage] = [entry for entry in pipeline["stages"] if entry["stage"] == name]
        variables = {
            entry["name"]: entry["value"] for entry in pipeline["variables"]
        } | self.variables
        macros = {"System.StageAttempt": str(self.attempt), "System.JobAttempt": "1"}
        macros |= self.secrets if "variables" in stage else {}
        job, steps = stage["jobs"][-1], []
        for step in job["steps"]:
            steps += (
                read_pipeline(AZURE_PATH.parent / step["template"])["steps"]
                if "template" in step
                else [step]
            )
        for entry in defaults["processes"].values() if "strategy" in job else [{}]:
            yield self._run_steps(steps, variables | entry, macros, context)

    def _run_steps(self, steps, variables, macros, context):
        def expand_macros(text):
            values = variables | macros  # an unknown macro stays as it is written
            text = expand_expressions(text, context)
            return re.sub(r"\$\((.*?)\)", lambda match: values.get(match[1], match[0]), text)

        job, exit_code = self.clone_repository(steps[0].get("fetchDepth", 1)), 0
        parent_directory = job.directory.parent
        job.env |= variables | {"BUILD_SOURCEVERSION": self.sha}
        job.env |= dict.fromkeys(
            ("AGENT_TEMPDIRECTORY", "PIPELINE_WORKSPACE"), str(parent_directory)
        )
        for step in steps:
            condition = step.get("condition", "")
            flags = re.findall(r"variables\['(has\w+)'\]", condition)
            has_unset_flag = any(f"variable={flag}]true" not in self.log for flag in flags)
            if has_unset_flag or (exit_code and "always()" not in condition):
                continue
            if "bash" in step:
                env = {name: expand_macros(value) for name, value in step.get("env", {}).items()}
                with self._restrict_pushes("EVALSYNC_RECORD_TOKEN" in env):
                    exit_code = (
                        self.run_bash(job, f"set +eo pipefail\n{step['bash']}", env) or exit_code
                    )
            elif "publish" in step:
                name = expand_macros(step["artifact"])
                assert (name, step["publish"]) not in self.artifacts, "artifacts are immutable"
                self.upload_artifact(job, name, step["publish"])
            elif "download" in step:
                _unpack_artifacts(self.artifacts, expand_macros(step["patterns"]), parent_directory)
        return exit_code


def _unpack_artifacts(artifacts, pattern, directory):
    for name, file in artifacts:
        if fnmatch(f"{name}/{file}", pattern):
            (directory / name).mkdir()
            (directory / name / file).write_bytes(artifacts[name, file])
