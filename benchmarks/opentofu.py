"""Times an equivalent apply and plan in OpenTofu, with the restapi provider.

Its workload is smaller: it creates only the evaluations, in existing sets, and verifies nothing.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.measure import LATENCY, PARALLELISM, Measurement, open_bench
from fakes.service import TOKEN, FakeService
from fakes.store import FOLDER, PROCESS


@contextmanager
def prepare_opentofu(
    program: Path, suite: dict
) -> Iterator[tuple[Callable[[], Measurement], Callable[[], Measurement]]]:
    """Yield two functions, which time the first apply and then a plan with no changes."""
    with open_bench(LATENCY) as bench:
        bench.write_file(
            "main.tf.json", json.dumps(_build_configuration(bench.service, suite)).encode()
        )
        mirror_path = json.dumps(str(program.parent.parent / "plugins"))
        settings = f"provider_installation {{\nfilesystem_mirror {{\npath = {mirror_path}\n}}\n}}\n"
        bench.env["TF_CLI_CONFIG_FILE"] = str(bench.write_file("tofurc", settings))
        parallelism_flag = f"-parallelism={PARALLELISM}"
        bench.time_command(str(program), "init")
        yield (
            partial(bench.time_command, str(program), "apply", "-auto-approve", parallelism_flag),
            partial(
                bench.time_command, str(program), "plan", "-detailed-exitcode", parallelism_flag
            ),
        )


def _build_configuration(service: FakeService, suite: dict) -> dict:
    # In OpenTofu, one resource block per object is faster than for_each.
    resources = {}
    for eval_set in suite["evalSets"]:
        set_id = service.add_row("evalSets", name=eval_set["name"])["id"]
        for case in eval_set["evaluations"]:
            resources[f"evaluation_{len(resources)}"] = {
                "path": f"/evalSets/{set_id}/evaluations",
                "data": json.dumps(case | {"folderKey": FOLDER}),
                "ignore_server_additions": True,
            }
    provider = {
        "uri": f"{service.url}/{service.prefix}/processes/{PROCESS}",
        "headers": {"Authorization": f"Bearer {TOKEN}", "User-Agent": "evalsync benchmark"},
        "write_returns_object": True,
        "rate_limit": 10**6,
    }
    source = {"source": "registry.terraform.io/hashicorp/restapi"}
    return {
        "terraform": {"required_providers": {"restapi": source}},
        "provider": {"restapi": provider},
        "resource": {"restapi_object": resources},
    }
