"""Git's pathspec variables must not change which files count as ignored."""

import pytest

from uip_evalsync.sources.git import Repository

PATHSPEC_VARIABLES = [f"GIT_{mode}_PATHSPECS" for mode in ("GLOB", "NOGLOB", "ICASE", "LITERAL")]


@pytest.mark.parametrize("variable", PATHSPEC_VARIABLES)
def test_ignore_check_is_independent_of_pathspec_variable(project, variable):
    project.write_file(".gitignore", "private.yaml\n")
    project.commit_files()
    project.env[variable] = "1"

    repository = Repository(project.directory)
    with project.enter_environment():
        assert repository.is_ignored(project.directory / "private.yaml")
        assert not repository.is_ignored(project.directory / "public.yaml")
