"""Parses the output of `evalsync doctor`."""


def list_checks(result, verdict):
    """Return the names of the checks in `result` that have `verdict`, such as FAIL."""
    return [line[6:25].strip() for line in result.stdout.splitlines() if line.startswith(verdict)]
