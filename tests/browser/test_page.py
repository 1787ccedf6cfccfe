"""The HTML report in a real browser."""

import pytest
from playwright.sync_api import expect

from scored_runs import build_case, build_run, build_set, write_saved_run
from uip_evalsync.report.html import render_page
from uip_evalsync.runs.history.model import History
from uip_evalsync.runs.scores import OVERALL, ToolCall

MARKUP = """</noscript></script></pre>"'><img id=injected src=missing.png onerror=alert(1)>&amp;"""


def render_run(*sets):
    return render_page(History(), build_run(0, *sets))


@pytest.fixture(scope="module")
def large_report():
    """300 cases in two sets, of which 60 fail."""
    smoke_set = build_set([float(index % 4 > 0) for index in range(240)], min_scores={OVERALL: 0.9})
    other_cases = [build_case(f"other {index}", tags=("billing-tag",)) for index in range(60)]
    return render_run(smoke_set, build_set(other_cases, "Other"))


def test_verdict_comes_first(open_page, large_report):
    page = open_page(large_report)
    expect(page.get_by_role("heading").first).to_have_accessible_name("Failed")
    expect(page.get_by_text("Smoke scored 0.75, below the required 0.90.")).to_be_in_viewport()


def test_filters_and_search_combine(open_page, large_report):
    page = open_page(large_report)
    status, search_box = page.get_by_role("status"), page.get_by_role("searchbox")
    expect(status).to_have_text("Showing 50 of 300")
    page.get_by_text("Failed 60").click()
    expect(status).to_have_text("Showing 50 of 60")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".case")).to_have_count(60)
    search_box.fill("CASE 236")
    expect(page.locator(".name b")).to_have_text(["case 236"])
    search_box.fill("billing-tag")
    expect(status).to_have_text("No case matches.")
    page.get_by_text("All 300").click()
    expect(status).to_have_text("Showing 50 of 60")
    page.get_by_role("combobox").select_option(label="Smoke")
    expect(status).to_have_text("No case matches.")


def test_case_opens_by_keyboard_and_marks_the_difference(open_page, large_report):
    page = open_page(large_report)
    page.get_by_role("radio").first.focus()
    for key in ("ArrowRight", "Tab", "Tab", "2", "3", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)

    expect(page.locator(".name b")).to_have_text(["case 232", "case 236"])
    expect(page.locator("ins:visible")).to_have_text(["billing"])
    expect(page.locator("mark:visible")).to_have_text(["general"])


def test_markup_is_escaped(open_page):
    trial = {
        "output": {MARKUP: MARKUP},
        "reasons": {"Match": MARKUP},
        "log": MARKUP,
        "tool_calls": (ToolCall(MARKUP, MARKUP),),
    }
    # The first cases are in the document, and the last is parsed by the script.
    cases = [
        build_case(f"{MARKUP} #{index}#", 0.0, trial=trial, tags=(MARKUP,)) for index in range(60)
    ]
    page = open_page(render_run(build_set(cases, MARKUP, process=MARKUP, error=MARKUP)))
    expect(page.locator("#injected")).to_have_count(0)

    page.get_by_role("searchbox").fill(f"{MARKUP} #59#")
    page.locator(".case summary").click()
    expect(page.locator(".name b")).to_have_text(f"{MARKUP} #59#")
    expect(page.locator(".check p")).to_contain_text(MARKUP)
    expect(page.locator("#injected")).to_have_count(0)


def test_policy_blocks_requests_and_other_scripts(open_page, service):
    injected_markup = f'<img src="{service.url}"><script>document.title = "changed"</script></body>'
    page = open_page(render_run(build_set([1])).replace("</body>", injected_markup))

    messages = [problem.text for problem in open_page.problems if hasattr(problem, "text")]
    assert sum("Content Security Policy" in message for message in messages) == 2
    assert page.title() != "changed" and service.requests == []
    open_page.problems.clear()


def test_verdict_and_all_failures_show_without_scripts(open_page, large_report):
    page = open_page(large_report, java_script_enabled=False)
    expect(page.get_by_role("heading", name="Failed")).to_be_visible()
    expect(page.get_by_role("searchbox")).to_be_hidden()
    expect(page.locator(".case.failed:visible")).to_have_count(60)
    expect(page.locator("mark").first).to_be_visible()


def test_print_media_expands_all_failures(open_page, large_report):
    page = open_page(large_report, color_scheme="dark")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    visibility_script = "marks => marks.map(mark => mark.checkVisibility())"
    assert page.locator("mark").evaluate_all(visibility_script) == [True] * 60
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.parametrize(
    ("color_scheme", "background_color"),
    [("light", "rgb(245, 246, 248)"), ("dark", "rgb(15, 18, 23)")],
)
def test_history_does_not_overflow_narrow_viewport(
    open_page, project, color_scheme, background_color
):
    for day in range(30):
        cases = [build_case("x" * 200, float(day % 7 > 1)), *[1] * (3 + (day > 20))]
        eval_set = build_set(cases, "y" * 200, min_scores={OVERALL: 0.9})
        write_saved_run(project.directory, build_run(day, eval_set))
    html = project.run_cli("scores", "--format=html", expected_code=2).stdout
    page = open_page(html, color_scheme=color_scheme, viewport={"width": 360, "height": 740})
    page.get_by_text("All 30 runs as a table").click()

    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", background_color)
    expect(page.locator(".chart > svg .marker-below")).to_have_count(10)
    expect(page.locator(".chart > svg .marker-change")).to_have_count(1)
    expect(page.locator(".case.failed")).to_contain_text("failing since 29 Mar")
