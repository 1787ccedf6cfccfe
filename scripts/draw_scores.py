"""Draw docs/scores.png: the HTML report of 30 synthetic nightly runs. It needs Chromium on PATH.

python scripts/dev.py python scripts/draw_scores.py
"""

import random
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from pathlib import Path
from shutil import which
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

import uip_evalsync as evalsync
from uip_evalsync.report.html import render_page
from uip_evalsync.runs.model import Run
from uip_evalsync.runs.run_file import save_run
from uip_evalsync.runs.scores import OVERALL, CaseResult, Evaluator, SetResult, Trial

REPOSITORY = Path(__file__).resolve().parent.parent
RUN_COUNT = 30
# The name, the customer's message, the expected queue, and the days on which it is misrouted.
_CASES = [
    ("Charged twice", "You charged my card twice for one order.", "billing", range(26, 30)),
    ("Refund after a month", "Can I still get my money back?", "billing", range(27, 30)),
    ("Two orders", "One order is late and the other is damaged.", "shipping", (4, 11, 12, 21)),
    ("Late parcel", "My parcel is a week late.", "shipping", (11, 12)),
    ("Wrong address", "I typed the wrong street.", "shipping", ()),
    ("Password reset", "The reset link has expired.", "accounts", ()),
    ("Close my account", "Please delete everything you have on me.", "accounts", ()),
    ("Invoice copy", "Could you send last month's invoice again?", "billing", ()),
    ("Damaged item", "The lamp arrived in pieces.", "shipping", ()),
    ("Change of email", "I no longer use this address.", "accounts", ()),
    ("Gift card", "My gift card shows no balance.", "billing", ()),
    ("Customs fee", "Why must I pay a fee on delivery?", "shipping", ()),
]
_DAY_OF_NEW_CASES = 17


def build_example_run(day: int) -> Run:
    generator = random.Random(day)
    cases = []
    for name, message, queue, failing_days in _CASES[: None if day >= _DAY_OF_NEW_CASES else -2]:
        is_correct = day not in failing_days
        output = {"queue": queue if is_correct else "general", "priority": "normal"}
        trial = Trial(
            scores={"Right queue": float(is_correct), "Tone": round(generator.uniform(0.8, 1), 2)},
            output=output,
            reasons={"Tone": "The reply is polite, and says what happens next."},
            duration=generator.uniform(1, 3),
        )
        expected = dict.fromkeys(trial.scores, output | {"queue": queue})
        cases.append(CaseResult(name, {"message": message}, expected, trials=(trial,)))
    eval_set = SetResult(
        name="Routing",
        process="Shared/Support/support-agent",
        manifest="support-agent.evalsync.yaml",
        evaluators=(Evaluator("Right queue"), Evaluator("Tone")),
        cases=tuple(cases),
        min_scores={OVERALL: 0.9},
    )
    started_at = datetime(2026, 11, 1, 2, tzinfo=UTC) + timedelta(days=day)
    return Run("sdk", "agent", (eval_set,), started_at)


def main() -> None:
    with TemporaryDirectory() as directory, chdir(directory):
        for day in range(RUN_COUNT):
            save_run(build_example_run(day))
        html = render_page(evalsync.scores())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=which("chromium"))
        page = browser.new_page(viewport={"width": 1040, "height": 1427})
        page.set_content(html)
        page.screenshot(path=REPOSITORY / "docs/scores.png")


if __name__ == "__main__":
    main()
