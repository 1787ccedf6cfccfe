"""Names in a manifest compare in Unicode NFC, and are sent as written."""

import pytest

NFC_NAME, NFD_NAME = "Qualit\u00e9", "Qualite\u0301"


def build_evaluator(name, **keys):
    return {"name": name, "evaluatorTypeId": "uipath-contains", **keys}


@pytest.mark.parametrize(
    "body",
    [
        {"evaluators": [build_evaluator(NFC_NAME), build_evaluator(NFD_NAME)]},
        {"evalSets": [{"name": "S", "evaluations": [{"name": NFC_NAME}, {"name": NFD_NAME}]}]},
        {
            "evalSets": [
                {"name": "S", "defaults": {"evaluationCriterias": {NFC_NAME: {}, NFD_NAME: {}}}}
            ]
        },
    ],
)
def test_names_equal_in_nfc_are_duplicates(project, body):
    project.write_manifest(body)

    assert "Unicode normalization" in project.run_failing_cli("validate")


@pytest.mark.parametrize(("name", "reference"), [(NFC_NAME, NFD_NAME), (NFD_NAME, NFC_NAME)])
def test_references_resolve_in_nfc(project, service, name, reference):
    eval_set = {
        "name": "S",
        "evaluatorRefs": [reference, name],
        "defaults": {"evaluationCriterias": {name: {"searchText": "default"}}},
        "evaluations": [{"name": "e", "evaluationCriterias": {reference: {"searchText": name}}}],
    }
    project.write_manifest({"evaluators": [build_evaluator(name)], "evalSets": [eval_set]})
    project.run_cli("validate", "--strict")
    project.apply_manifests()

    assert service.list_names("evaluators") == [name]
    assert len(service.get_row("evalSets", "S")["evaluatorRefs"]) == 1
    criteria = service.get_row("evaluations", "e")["evaluationCriterias"]
    assert list(criteria.values()) == [{"searchText": name}]


def test_reference_to_previous_name_is_recognized_in_nfc(project):
    evaluator = build_evaluator("New", renamedFrom=NFC_NAME)
    eval_set = {"name": "S", "evaluatorRefs": [NFD_NAME]}
    project.write_manifest({"evaluators": [evaluator], "evalSets": [eval_set]})

    assert "it is now called 'New'" in project.run_failing_cli("validate")


@pytest.mark.parametrize(("name", "reference"), [(NFC_NAME, NFD_NAME), (NFD_NAME, NFC_NAME)])
def test_reference_to_unmanaged_evaluator_resolves_in_nfc(project, service, name, reference):
    project.write_manifest({"evaluators": [build_evaluator(name)]})
    project.apply_manifests()
    project.write_manifest({"evalSets": [{"name": "S", "evaluatorRefs": [reference]}]})
    project.apply_manifests()

    assert len(service.get_row("evalSets", "S")["evaluatorRefs"]) == 1
