"""Secrets in users' data appear in no report or message, and are stored and sent unchanged."""

import json

import pytest

import uip_evalsync as evalsync
from fakes.service import build_problem_response
from fakes.store import FOLDER, PROCESS
from workspace import MANIFEST, PROCESS_KEY_FLAGS

SECRET = "73914655"
OUT_FLAGS = ("--out", "out.md", "--out", "out.json", "--out", "out.txt")
INPUT_BUILDERS = {
    "password": lambda secret: {"password": int(secret)},
    "headers": lambda secret: {"headers": [{"name": "Authorization", "value": secret}]},
    "url": lambda secret: {"url": f"https://app:{secret}@localhost/orders"},
}
parametrize_secret_forms = pytest.mark.parametrize("key", INPUT_BUILDERS)


def write_inputs(project, inputs):
    case = {"name": "Login", "inputs": inputs}
    project.write_manifest({"evalSets": [{"name": "S", "evaluations": [case]}]})


def collect_output(project, *arguments, expected_code=0):
    result = project.run_cli(*arguments, *OUT_FLAGS, expected_code=expected_code)
    return result.stdout + result.stderr + "".join(map(project.read_file, OUT_FLAGS[1::2]))


@parametrize_secret_forms
def test_reports_hide_secret_that_is_sent_and_backed_up_unchanged(project, service, key):
    old_inputs, new_inputs = (INPUT_BUILDERS[key](SECRET + suffix) for suffix in "12")
    write_inputs(project, old_inputs)
    assert SECRET not in collect_output(project, "plan")
    project.apply_manifests()
    write_inputs(project, new_inputs)
    assert SECRET not in collect_output(project, "drift", expected_code=2)
    assert SECRET not in collect_output(project, "plan")

    project.apply_manifests(flags=("--plan", "out.json"))
    assert service.get_row("evaluations", "Login")["inputs"] == new_inputs
    backups = project.directory.glob(".evalsync/backups/*.yaml")
    assert any(f"{SECRET}1" in project.read_file(path) for path in backups)


@pytest.mark.parametrize("live_secret", ["third", "[hidden]"])
def test_saved_plan_is_stale_after_secret_changes_on_service(project, service, live_secret):
    write_inputs(project, {"password": "first"})
    project.apply_manifests()
    write_inputs(project, {"password": "second"})
    project.run_cli("plan", "--out", "plan.json")
    service.edit_row(service.get_row("evaluations", "Login"), inputs={"password": live_secret})
    assert "stale" in project.run_failing_cli("apply", "--plan", "plan.json")


@pytest.mark.parametrize("key", ["password", "header"])
def test_only_saved_plan_depends_on_secret_value(project, key):
    project.write_manifest(
        f"evalSets: [{{name: S, evaluations: [{{name: c, inputs: {{{key}: !var api_key}}}}]}}]"
    )
    outputs = []
    for secret in ("4711", "4712"):
        flag = f"--var=api_key={secret}"
        project.run_cli("drift", flag, "--out", "drift.json", expected_code=2)
        stdout = project.run_cli("plan", flag, "--format", "json", "--out", "plan.json").stdout
        outputs.append((stdout, project.read_file("drift.json")))

    assert outputs[0] == outputs[1]
    assert "stale" in project.run_failing_cli("apply", "--plan", "plan.json", "--var=api_key=4711")
    project.apply_manifests("--var=api_key=4712", flags=("--plan", "plan.json"))


def test_printed_plan_applies_only_if_no_change_has_secret(project):
    def write_printed_plan(password, description):
        case = {"name": "Login", "inputs": {"password": password}}
        eval_set = {"name": "S", "description": description, "evaluations": [case]}
        project.write_manifest({"evalSets": [eval_set]})
        project.write_file("plan.json", project.run_cli("plan", "--format", "json").stdout.encode())

    write_printed_plan("first", "old")
    assert "plan --out" in project.run_failing_cli("apply", "--plan", "plan.json")
    project.apply_manifests()

    write_printed_plan("first", "new")
    project.replace_text("first", "second")
    assert "stale" in project.run_failing_cli("apply", "--plan", "plan.json")
    project.replace_text("second", "first")
    project.apply_manifests(flags=("--plan", "plan.json"))


@parametrize_secret_forms
def test_service_error_hides_echoed_secret(project, service, key):
    write_inputs(project, INPUT_BUILDERS[key](SECRET))
    service.inject_fault(
        "POST", "/evaluations$", build_problem_response(400, f"The value {SECRET} is invalid")
    )
    output = collect_output(project, "apply", "--yes", expected_code=1)
    assert "The value [hidden] is invalid" in output and SECRET not in output


@pytest.mark.parametrize(("variable", "key"), [("api_key", "header"), ("login", "password")])
def test_suggested_command_omits_secret_variable(project, service, variable, key):
    project.write_manifest(f"""
        evalSets:
          - name: S
            evaluations: [{{name: Login, inputs: {{{key}: !var {variable}, q: !var q}}}}]
    """)
    flags = ("--var", f"{variable}={SECRET}", "--var", "q=hello")
    project.apply_manifests(*flags)
    service.edit_row(service.get_row("evaluations", "Login"), inputs={})
    result = project.run_cli("drift", *flags, "--out", "out.md", expected_code=2)
    for text in (result.stdout, project.read_file("out.md")):
        assert SECRET not in text and variable.upper() in text and "--var=q=hello" in text


def test_secret_variable_is_hidden_under_any_key(project):
    project.write_manifest("""
        evalSets: [{name: S, evaluations: [{name: Login, inputs: {h: !var api_key, q: 1}}]}]
    """)
    flags = ("--var", f"api_key={SECRET}")
    assert SECRET not in collect_output(project, "plan", *flags)
    project.apply_manifests(*flags, flags=("--plan", "out.json"))
    project.replace_text("q: 1", "q: 2")
    assert SECRET not in collect_output(project, "plan", *flags)
    project.apply_manifests(*flags, flags=("--plan", "out.json"))


@pytest.mark.parametrize("indicator", "*!")
def test_yaml_error_omits_unquoted_password(project, indicator):
    project.write_manifest(f"vars:\n  password: {indicator}{SECRET}\n")
    error = project.run_failing_cli("validate")
    assert f"{MANIFEST}:4:13" in error and SECRET not in error


def test_malformed_variable_error_omits_value(project):
    assert SECRET not in project.run_failing_cli("plan", "--var", f"api_key:{SECRET}")


@parametrize_secret_forms
def test_pull_writes_secret_only_with_allow_secrets(project, service, key):
    set_id = service.add_row("evalSets", name="S")["id"]
    service.add_row(
        "evaluations", evalSetId=set_id, name="Login", inputs=INPUT_BUILDERS[key](SECRET)
    )
    error = project.run_failing_cli("pull", *PROCESS_KEY_FLAGS, "--out", MANIFEST)
    assert f"inputs.{key}" in error and "--allow-secrets" in error and SECRET not in error
    assert list(project.directory.iterdir()) == []
    with (
        project.enter_environment(),
        evalsync.connect() as backend,
        pytest.raises(evalsync.Refused),
    ):
        evalsync.pull(evalsync.Process(key=PROCESS, folder_key=FOLDER), backend)

    project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", MANIFEST, "--allow-secrets")
    project.run_cli("plan", "--detailed-exitcode")


def test_pull_set_writes_secret_only_with_allow_secrets(project, service):
    project.write_manifest({"evalSets": [{"name": "S"}]})
    set_id = service.add_row("evalSets", name="S")["id"]
    service.add_row("evaluations", evalSetId=set_id, name="Login", inputs={"password": SECRET})
    assert "inputs.password" in project.run_failing_cli("pull", "--set", "S")
    assert SECRET in project.run_cli("pull", "--set", "S", "--allow-secrets").stdout


@parametrize_secret_forms
def test_pull_update_writes_secret_only_with_allow_secrets(project, service, key):
    write_inputs(project, INPUT_BUILDERS[key]("1"))
    project.commit_files()
    project.apply_manifests()
    service.edit_row(service.get_row("evaluations", "Login"), inputs=INPUT_BUILDERS[key](SECRET))
    assert "--allow-secrets" in project.run_failing_cli("pull", "--update")
    assert SECRET not in project.read_file(MANIFEST)

    project.run_cli("pull", "--update", "--allow-secrets")
    project.run_cli("plan", "--detailed-exitcode")


def test_pull_escapes_bidirectional_controls(project, service):
    service.add_row("evalSets", name="a\u202eb", description="one\n\u2066two\n")
    manifest = project.run_cli("pull", *PROCESS_KEY_FLAGS).stdout
    assert manifest.isascii()
    project.write_file(MANIFEST, manifest.encode())
    assert json.loads(project.run_cli("plan", "--format", "json").stdout)["changes"] == []
