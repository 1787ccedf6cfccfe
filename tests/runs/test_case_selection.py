"""Which agents and cases a run covers: `agent`, `--deployed`, `--tag` and `--last-failed`."""

import json
import shutil

import pytest

import uip_evalsync
from fakes.agent import Agent
from suites import build_suite
from workspace import build_header_by_name

TAGS = [["billing"], ["Billing", "slow"], ["shipping"], []]


def build_tagged_suite(**top_level):
    suite = build_suite(len(TAGS), **top_level)
    [eval_set] = suite["evalSets"]
    eval_set["minScore"] = 0.9
    for case, tags in zip(eval_set["evaluations"], TAGS, strict=True):
        case["tags"] = tags
    return suite


@pytest.fixture
def agent(project, tmp_path):
    project.write_manifest(build_tagged_suite(agent={"project": "agent"}))
    return Agent(project, tmp_path)


def run_json(project, *arguments, expected_code=0):
    return json.loads(
        project.run_cli("run", "--format=json", *arguments, expected_code=expected_code).stdout
    )


def list_run_cases(project, *arguments, expected_code=0):
    """Return the indexes of the cases that ran, such as "013"."""
    sets = run_json(project, *arguments, expected_code=expected_code)["sets"]
    return "".join(case["name"][-1] for eval_set in sets for case in eval_set["cases"])


def add_agent(project, name, **agent_keys):
    shutil.copytree(project.directory / "agent", project.directory / name)
    suite = build_suite(2, agent={"project": ".", **agent_keys})
    project.write_manifest(suite, header=build_header_by_name(name), name=f"{name}/a.evalsync.yaml")


@pytest.mark.parametrize(
    ("arguments", "expected_cases"),
    [
        (["--tag=BILLING"], "01"),
        (["--tag=slow", "--tag=shipping"], "12"),
        (["--tag=slow, shipping"], "12"),
        (["--tag=billing", "--exclude=evaluation/case 0"], "1"),
        (["--tag=billing", "--target=evaluation/case [13]"], "1"),
    ],
)
def test_tags_select_cases_and_min_score_is_not_judged(project, agent, arguments, expected_cases):
    agent.write_script({"case 1": 0})
    assert list_run_cases(project, *arguments) == expected_cases


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tag=slow", "--tag=shiping"], "did you mean 'shipping'"),
        (["--tag="], "the tags: "),
        (["--tag=slow", "--target=evaluation/case 3"], "none of them has `tags`"),
        (["--target=evaluation/cas 3"], "evaluation/case 3"),
        (["--last-failed"], "no saved run"),
        (["--deployed", "--yes", "--project=agent"], "--project is for the agent's code"),
        (["--deployed", "--yes", "--base=main"], "--base is for the agent's code"),
    ],
)
def test_unmatched_or_conflicting_selection_runs_nothing(project, agent, arguments, message):
    assert message in project.run_failing_cli("run", *arguments)
    assert agent.calls == []


def test_last_failed_narrows_until_no_case_fails(project, agent):
    project.replace_text('"case 3"', '"case 3", "knownFailure": true')
    agent.write_script({"case 0": 0.8, "case 2": 0, "case 3": 0})
    project.run_cli("run", expected_code=2)
    agent.write_script({"case 0": 0.8})
    assert list_run_cases(project, "--last-failed") == "02"
    assert "'case 0'" in project.run_failing_cli("run", "--last-failed", "--tag=shipping")
    project.replace_text('"name": "case 0"', '"name": "case 9", "renamedFrom": "case 0"')
    assert list_run_cases(project, "--last-failed") == "9"


@pytest.mark.parametrize("flags", [[], ["--deployed"]])
def test_last_failed_passes_and_runs_nothing_if_no_case_failed(project, service, agent, flags):
    project.run_cli("run", "--out=before.json")
    baseline, call_count = project.read_file("before.json"), len(agent.calls)
    outputs = ["--out=before.json", "--out=run.html", "--out=run.xml", "--out=run.md"]

    result = project.run_cli("run", "--last-failed", "--baseline=before.json", *outputs, *flags)

    assert "no evaluation failed in the newest run" in result.stderr
    assert result.stdout.startswith("Passed: 0 cases")
    assert (len(agent.calls), service.runs) == (call_count, [])
    assert project.read_file("before.json") == baseline
    assert len(list(project.directory.glob(".evalsync/runs/*.json"))) == 1


def test_last_failed_distinguishes_agents_with_equal_case_names(project, agent):
    add_agent(project, "billing")
    agent.write_script({"case 1": 0})
    assert list_run_cases(project, expected_code=2) == "010123"
    [eval_set] = run_json(project, "--last-failed")["sets"]
    assert eval_set["manifest"] == "suite.evalsync.yaml"


def test_deployed_runs_selected_cases_on_the_service(project, service, agent):
    project.apply_manifests()
    service.score = lambda case, evaluator: float(case != "case 1")
    assert list_run_cases(project, "--deployed", "--yes", "--tag=billing") == "01"
    assert list_run_cases(project, "--deployed", "--yes", "--last-failed") == "1"
    assert [len(run.request["items"]) for run in service.runs] == [2, 1] and agent.calls == []


def test_manifest_without_agent_is_reported_and_starts_no_job(project, service, agent):
    header = build_header_by_name("low-code")
    project.write_manifest(build_suite(1), header=header, name="other.evalsync.yaml")
    assert "other.evalsync.yaml names no agent" in project.run_cli("run", "--yes").stderr
    assert "names no agent" in project.run_failing_cli("run", "--yes", "--target=process/low-code")
    assert service.requests == []


def test_each_agent_gets_its_own_entrypoint(project, agent):
    add_agent(project, "billing", entrypoint="refunds")
    project.run_cli("run")
    [call] = [call for call in agent.calls if "refunds" in call["arguments"]]
    assert len(agent.calls) == 2 and "case 1" in str(call) and "case 2" not in str(call)


def test_python_api_takes_one_tag_as_text(project, agent):
    with project.enter_environment():
        run = uip_evalsync.run_project(uip_evalsync.load(), tags="shipping")
    assert [case.name for case in run.sets[0].cases] == ["case 2"]


def test_base_checkout_gives_each_agent_its_own_base(project, agent, tmp_path):
    add_agent(project, "billing")
    shutil.copytree(project.directory, tmp_path / "old")
    add_agent(project, "new")
    project.write_file("billing/script.json", json.dumps({"cases": {"case 1": 0}}))
    project.replace_text('"minScore": 0.9', '"minScore": 0.5')
    result = project.run_cli("run", "--base=../old", "--max-reruns=0", expected_code=2)
    assert "case 1" in result.stdout and "0.9" in result.stdout
    assert "has no agent in new yet" in result.stderr
    assert "not a base for 3 agents" in project.run_failing_cli("run", "--base=../old/agent")


def test_install_reports_missing_project_file_and_uv_failure(project, agent, tmp_path):
    assert "has no pyproject.toml" in project.run_failing_cli("run", "--install")
    project.write_file("agent/pyproject.toml", "")
    project.env["PATH"] = str(tmp_path / "bin")
    assert "--install needs uv" in project.run_failing_cli("run", "--install")
    project.write_file("../bin/uv", "#!/bin/sh\necho Stale lock$GH_TOKEN. >&2\nexit 1").chmod(0o755)
    project.env["GH_TOKEN"] = "made-up-value"
    assert "Stale lock." in project.run_failing_cli("run", "--install")
    assert agent.calls == []


def test_partial_run_with_failed_case_is_not_reported_as_passed(project, agent):
    agent.write_script({"case 2": 0})

    assert project.run_cli("run", "--tag", "slow").stdout.startswith("Passed: 1 case")
    report = project.run_cli("run", "--tag", "shipping", "--out", "run.html").stdout

    assert report.startswith("Partial run: 1 case in 1 set, 1 failed case\n")
    assert "<title>Partial run" in project.read_file("run.html")


@pytest.mark.parametrize("flags", [[], ["--deployed", "--yes"]])
def test_set_that_manifest_excludes_is_reported(project, agent, flags):
    suite = build_tagged_suite(agent={"project": "agent"}, exclude=["evalSet/Load"])
    suite["evalSets"].append(suite["evalSets"][0] | {"name": "Load"})
    project.write_manifest(suite)
    project.apply_manifests()

    assert (
        "`exclude` in suite.evalsync.yaml matches: 'Load'" in project.run_cli("run", *flags).stderr
    )
    assert "'Load'" not in project.run_cli("run", "--target", "evalSet/Orders", *flags).stderr
    assert "'Load'" in project.run_failing_cli("run", "--target", "evalSet/Load", *flags)


def test_secret_variable_is_hidden_under_any_key(project, agent):
    project.write_manifest("""
        vars: {api_key: unset}
        evaluators: [{name: Same, evaluatorTypeId: uipath-exact-match}]
        evalSets:
          - name: Orders
            evaluatorRefs: [Same]
            evaluations: [{name: a, inputs: {text: !var api_key}, expectedOutput: {a: 1}}]
    """)

    record = agent.run_json("--var", "api_key=made-up-value")

    assert record["sets"][0]["cases"][0]["inputs"] == {"text": "[hidden]"}
    assert "made-up-value" not in json.dumps(record)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[project]", "--requirement pyproject.toml"),
        ("[project]\n[build-system]", "--editable ."),
        ("[project]\n[build-system]\n[tool.uv]\npackage = false", "--requirement pyproject.toml"),
        ("\ufeff[project]\n[tool]\nuv.package = true", "--editable ."),
    ],
)
def test_install_without_lock_file_includes_package(project, agent, content, expected):
    project.write_file("agent/pyproject.toml", content)
    uv_path = agent.program.with_name("uv")
    uv_path.write_text('#!/bin/sh\necho "$@" >> uv.log')
    uv_path.chmod(0o755)

    project.run_cli("run", "--install")

    assert project.read_file("agent/uv.log").endswith(f"pip install --python .venv {expected}\n")


def test_install_uses_lock_file_when_color_is_forced(project, agent):
    project.write_file("agent/pyproject.toml", "[project]")
    project.write_file("agent/uv.lock", "")
    project.env["FORCE_COLOR"] = "1"
    uv_path = agent.program.with_name("uv")
    # Like uv, it colors the path of the workspace unless NO_COLOR is set.
    uv_path.write_text(
        '#!/bin/sh\necho "$@" >> uv.log\n[ -n "$NO_COLOR" ] || printf "\\033[36m"\npwd'
    )
    uv_path.chmod(0o755)

    project.run_cli("run", "--install")

    assert project.read_file("agent/uv.log").endswith("sync --locked\n")


def test_agent_that_fails_to_start_does_not_discard_other_scores(project, agent):
    project.write_file("second/script.json", '{"exit": 1, "prints": "No module named tools"}')
    suite = build_suite(1, agent={"project": "second"})
    project.write_manifest(
        suite, name="second.evalsync.yaml", header=build_header_by_name("second")
    )

    result = project.run_cli("run", "--format", "json", expected_code=1)

    assert [eval_set["score"] for eval_set in json.loads(result.stdout)["sets"]] == [None, 1]
    assert "No module named tools" in result.stderr
