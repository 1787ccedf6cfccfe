def test_pyyaml_without_libyaml_is_reported(project):
    project.write_file("without/sitecustomize.py", "import sys; sys.modules['yaml._yaml'] = None")
    project.env["PYTHONPATH"] = str(project.directory / "without")

    message = project.start_cli("validate").communicate(timeout=60)[1]
    assert message.startswith("error: this PyYAML was built without libyaml")
