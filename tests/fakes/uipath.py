"""A fake of the SDK's `uipath eval`, with the results file that version 2.14 writes.

It runs in the agent's directory, follows `script.json` there, and records each call next to this
program. Without a script, every evaluator gives every case 1.
"""

import json
import os
import sys
import time
from importlib import import_module
from pathlib import Path


def build_row(case, evaluator_names, script):
    """Return the row of `case`. `script` is a score, or has `scores`, `lines` or `execution`."""
    if not isinstance(script, dict):
        script = {"scores": dict.fromkeys(evaluator_names.values(), script)}
    results = []
    for evaluator_id in case["evaluationCriterias"]:
        for number, result in enumerate(
            script.get("lines", {}).get(evaluator_names[evaluator_id], ()), 1
        ):
            line_id = f"{evaluator_id}_line_{number}"
            results.append({"evaluatorId": line_id, "isLineResult": True, "result": result})
        score = script.get("scores", {}).get(evaluator_names[evaluator_id], 1)
        result = score if isinstance(score, dict) else {"score": score, "evaluationTime": 0.1}
        if score is not None:
            results.append({"evaluatorId": evaluator_id, "isLineResult": False, "result": result})
    if "repeats_with" in script:
        results.append(results[0] | {"result": {"score": script["repeats_with"]}})
    outcome = {"status": "successful", "output": case["inputs"], "error": None}
    execution = {"result": outcome | script.get("execution", {})}
    if "spans" in script:
        execution |= {"execution_time": 0.25, "trace": {"spans": script["spans"]}}
    return {
        "evaluationName": case["name"],
        "evaluationRunResults": results,
        "agentExecutionOutput": execution,
    }


def write_journal(directory, cases, evaluator_names, script):
    """Write the journal as the hook does. A case in `script["kills"]` ends the process."""
    worker_count = int(sys.argv[sys.argv.index("--workers") + 1])
    with (directory / "journal.jsonl").open("a", buffering=1) as journal:
        for start_index in range(0, len(cases), worker_count):
            active_cases = cases[start_index : start_index + worker_count]
            for case in active_cases:
                print(json.dumps({"id": case["id"]}), file=journal)
            for case in active_cases:
                entry = {"id": case["id"], "log": "", "row": build_row(case, evaluator_names, 1)}
                entry |= script["journal"].get(case["name"], {})
                if case["name"] in script.get("kills", ()):
                    os._exit(9)
                print(json.dumps(entry), file=journal)
                if entry.get("is_fatal"):
                    os._exit(1)


def block_process():
    """Block, with a child process and a temporary file."""
    Path(os.environ["TMPDIR"], "leftover").touch()
    if child_pid := os.fork():
        Path("pids.tmp").write_text(f"{os.getpid()} {child_pid}")
        Path("pids.tmp").rename("pids")
    time.sleep(60)


def main():
    script_file, set_file = Path("script.json"), Path(sys.argv[3])
    script = json.loads(script_file.read_bytes()) if script_file.exists() else {}
    eval_set = json.loads(set_file.read_bytes())
    for set_name in eval_set["name"].split(", "):
        script |= script.get("sets", {}).get(set_name, {})
    evaluators = [json.loads(path.read_bytes()) for path in set_file.parents[1].glob("evalua*/*")]
    call = {
        "program": sys.argv[0],
        "arguments": sys.argv[1:],
        "directory": str(Path.cwd()),
        "environment": dict(os.environ),
        "files": {name: Path(name).read_text() for name in script.get("reads", ())},
        "set": eval_set,
        "evaluators": evaluators,
    }
    call_file = Path(__file__).resolve().with_name(f"call-{time.time_ns()}-{os.getpid()}.json")
    call_file.write_text(json.dumps(call))
    print(script.get("prints", ""), flush=True)
    if script.get("hangs"):
        block_process()

    evaluator_names = {evaluator["id"]: evaluator["name"] for evaluator in evaluators}
    if "journal" in script:
        write_journal(set_file.parents[1], eval_set["evaluations"], evaluator_names, script)
    default_score = import_module(script["imports"]).SCORE if "imports" in script else 1
    rows = [
        build_row(case, evaluator_names, case_script)
        for case in eval_set["evaluations"]
        if (case_script := script.get("cases", {}).get(case["name"], default_score)) is not None
    ]
    rows += [
        build_row(eval_set["evaluations"][0], evaluator_names, score)
        for score in script.get("surplus", ())
    ]
    content = script.get("writes", json.dumps({"evaluationSetResults": rows}))
    Path(sys.argv[sys.argv.index("--output-file") + 1]).write_text(content)
    sys.exit(script.get("exit", 0))


if __name__ == "__main__":
    main()
