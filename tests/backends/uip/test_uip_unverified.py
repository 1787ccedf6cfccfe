"""How `drift` and the prompt of `apply` report the fields that `uip` cannot read."""


def test_unreadable_config_fails_drift_and_is_named_at_the_prompt(project, request):
    project.write_manifest("evaluators: [{name: J, evaluatorTypeId: x, evaluatorConfig: {a: 1}}]")
    project.apply_manifests()
    request.getfixturevalue("uip")

    assert "1 object could not be checked in full" in project.run_failing_cli("drift")
    project.run_cli("drift", "--allow-unverified")
    error = project.run_failing_cli("apply", terminal_input="n")
    assert "evaluatorConfig" in error.partition("no backup can restore them:")[2]
