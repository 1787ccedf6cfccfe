"""Pulling into a directory in which another manifest cannot be read."""

import pytest

from workspace import PROCESS_KEY_FLAGS


@pytest.mark.parametrize("content", [b"process: [unclosed\n", b"process: text\n", b"\xff\xfe\0"])
def test_corrupt_manifest_of_another_name_is_kept(synced_project, content):
    damaged_path = synced_project.write_file("out/other.evalsync.yaml", content)
    synced_project.run_cli("pull", *PROCESS_KEY_FLAGS, "--out", "out/")

    assert damaged_path.read_bytes() == content
    [pulled_path] = set(damaged_path.parent.glob("*.evalsync.yaml")) - {damaged_path}
    assert synced_project.list_changes(pulled_path) == []
