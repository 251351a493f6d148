"""The page, in Chromium."""

import shutil

import pytest
from synthetic import case, grid, job, measured, save

import slurmbench

pytestmark = pytest.mark.slow
MARKUP = '<img src="x" onerror="document.title=1"></script>&amp;'


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a copy of the page away from its folder. It must load nothing and log nothing."""
    page, events, alone = (
        browser.new_page(viewport={"width": 1366, "height": 768}),
        [],
        tmp_path / "alone.html",
    )
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.on("request", lambda request: events.append(request.url))

    def visit(report):
        page.goto(shutil.copy(report, alone).as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        links = "[...document.links].filter(link => !document.getElementById(link.hash.slice(1)))"
        assert page.evaluate(f"{links}.map(link => link.href)") == []
        return page

    yield visit
    page.close()
    assert [event for event in events if not str(event).startswith("data:")] == [alone.as_uri()]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    times = {"slow": [100, 20, 900, 3000], "fast": [9, 10, 0.5, None]}
    rows = [
        case(name, time, {"n": n}) if time else case(name, point={"n": n}, status="crashed", detail="at 0x1f")
        for name in times
        for n, time in zip([8, 64, 512, 4096], times[name], strict=True)
    ]
    return slurmbench.report(save(tmp_path_factory.mktemp("results") / "run", rows, baseline="slow"))


def column(table, number):
    return table.locator(f"tbody tr:visible td:nth-child({number})").all_text_contents()


def fits(page):
    page.set_viewport_size({"width": 360, "height": 740})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_first_screen_answers_and_a_narrow_window_fits(visit, report):
    page = visit(report)
    for text in ("fast is fastest at all 3 points", "faster than slow", "7 of 8 cases match", "fast crashed"):
        assert page.locator("li", has_text=text).first.bounding_box()["y"] < 700
    assert fits(page)


def test_sorting_is_by_value_with_failures_last(visit, report):
    table = visit(report).locator("#table-time")
    table.get_by_role("button", name="fast").click()
    assert column(table, 3) == ["0.5000", "9.000", "10.00", "crashed"]
    assert column(table, 1) == ["512", "8", "64", "4096"]
    table.get_by_role("button", name="fast").click()
    assert column(table, 3) == ["10.00", "9.000", "0.5000", "crashed"]


def test_filtering(visit, report):
    table = visit(report).locator("#table-time")
    for text, shown in [("CRASH", ["4096"]), ("n >= 64 slow<1000", ["64", "512"]), ("n=8", ["8"]), ("(", [])]:
        table.locator("input").fill(text)
        assert column(table, 1) == shown
    table.locator("input").fill("")
    assert len(column(table, 1)) == 4


def test_failures_are_grouped_by_cause_with_their_commands(visit, tmp_path):
    rows = [case("v", point={"n": n}, status="crashed", detail=f"fault at 0x{n}f") for n in (1, 2)]
    rows.append(case("w", status="build_failed", detail="w.cu(3): error"))
    page = visit(slurmbench.report(save(tmp_path / "run", rows)))
    assert page.locator(".cause .badge").all_text_contents() == ["1 build_failed", "2 crashed"]
    command = f"slurmbench run 'my sweep.yaml' --case {rows[1]['case_id']}"
    assert page.locator(".cause code").all_text_contents()[-1] == command
    assert "No case is ok, so nothing is ranked." in page.inner_text(".first")
    assert page.locator("img").count() == 0


def test_a_partial_run_says_what_is_missing(visit, tmp_path):
    rows = [case("v"), case("v", point={"n": 2}, status="pending", device=None, job_id=None)]
    first = visit(slurmbench.report(save(tmp_path / "run", rows))).inner_text(".first")
    assert "1 of 2 cases match" in first
    assert "1 case of v had not run" in first


def test_a_single_case(visit, tmp_path):
    page = visit(slurmbench.report(save(tmp_path / "run", [case("v", 0.25)])))
    assert "v takes 250 µs." in page.inner_text(".first")
    provenance = page.inner_text("#part0-provenance")
    assert all(fact in provenance for fact in ("Test GPU, sm_90", "torch 2.11.0", "0123abc", "median sample"))


def test_thirty_variants(visit, tmp_path):
    (point,) = grid(seq_len=[1024], head_dim=[64])
    rows = [measured(f"variant_{index}", point, 1 + index, seed=index) for index in range(30)]
    page = visit(slurmbench.report(save(tmp_path / "run", rows, baseline="variant_0")))
    assert column(page.locator("#table-summary"), 1) == [f"variant_{index}" for index in reversed(range(30))]
    assert len(page.inner_text(".first")) < 2000
    assert fits(page)


def test_runs_side_by_side(visit, tmp_path):
    old = save(tmp_path / "v100", [case("a", 8), case("b", 4), case("only_old")])
    rows = [case(name, time, device="New GPU") for name, time in (("a", 1), ("b", 2))]
    page = visit(slurmbench.report(old, save(tmp_path / "h200", rows, jobs=[job(gpu="New GPU")])))
    assert page.locator("h1").all_text_contents() == ["Side by side", "v100", "h200"]
    assert "h200 is 4.00\u00d7 faster than v100" in page.locator(".first").first.inner_text()
    assert column(page.locator("#table-matched"), 4) == ["8.00", "2.00", ""]


def test_what_users_wrote_stays_text(visit, tmp_path):
    rows = [case(MARKUP, n, {MARKUP: f"{MARKUP}{n}"}, params={MARKUP: MARKUP}) for n in (1, 2)]
    rows.append(case("v", point={MARKUP: f"{MARKUP}1"}, status="crashed", detail=f"\x1b[31m{MARKUP}"))
    page = visit(slurmbench.report(save(tmp_path / "run", rows, config_text=MARKUP, git_commit=MARKUP)))
    assert page.locator('img[src="x"]').count() == 0
    assert page.locator("script").count() == 1
    assert page.locator("pre").all_text_contents() == [MARKUP, MARKUP]
    assert page.locator(".said b").first.text_content() == MARKUP
    assert column(page.locator("#table-time"), 1) == [f"{MARKUP}1", f"{MARKUP}2"]
    assert fits(page)
