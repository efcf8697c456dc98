import os
import shutil

import matplotlib.figure
import openpyxl
import polars as pl
import pytest
from conftest import ROOT

import statevalue
from statevalue import problems

LABELS = ["<script>document.title='owned'</script>", "[red]", r"$x^$", "=SUM(A1)", "</svg>&amp;", "日本"]
HOSTILE = (
    problems.random(6, ending=0.2)
    .simulate(episodes=200)
    .with_columns(pl.col("state", "next_state").replace_strict(dict(enumerate(LABELS))))
)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def opened(browser, tmp_path):
    """Open a log's report, and fail on any script error or any request beyond the page itself."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))

    def open_report(log, **options):
        result = statevalue.report(log, output=tmp_path / "report.html", **options).estimate
        page.goto((tmp_path / "report.html").as_uri())
        return page, result.to_polars().with_columns(pl.col("state").cast(pl.String))

    yield open_report
    page.close()
    assert not faults


def shown_states(page):
    return page.locator("#states tbody td:first-child").all_text_contents()


@pytest.mark.parametrize(("name", "wanted"), [("baseball_2016", "11"), ("soccer_xt_wc2018", "19"), (None, "PL")])
@pytest.mark.outside
def test_the_table_sorts_and_searches(opened, request, name, wanted):
    log = (
        request.getfixturevalue("data") / name / "transitions.csv.gz" if name else ROOT / "examples" / "subscribers.csv"
    )
    page, table = opened(log, discount=1)
    assert shown_states(page) == table.sort("visits", descending=True, maintain_order=True)["state"].to_list()
    by_value = table.sort("value")["state"].to_list()
    page.click("#states th[data-key=value]")
    assert shown_states(page) == by_value[::-1]
    page.click("#states th[data-key=value]")
    assert shown_states(page) == by_value
    page.fill("#search", wanted)
    assert shown_states(page) == [state for state in by_value if wanted.lower() in state] != []
    assert page.inner_text("pre") == f"statevalue report {log.name} --discount 1 --output report.html"
    assert str(log.parent) not in page.content()


@pytest.mark.outside
def test_labels_stay_text_in_the_page(opened):
    page, _ = opened(HOSTILE, discount=1)
    assert page.title() == "What each state is worth"
    assert sorted(shown_states(page)) == sorted(LABELS)
    assert set(LABELS[1:]) <= set(page.locator("svg text").all_text_contents())


@pytest.mark.outside
def test_a_page_of_many_states_shows_few_and_finds_any(opened):
    page, table = opened(problems.random(20_000, ending=0.1).simulate(steps=60_000), discount=0.9)
    assert len(shown_states(page)) == 300
    page.fill("#search", rarest := table.sort("visits")["state"][0])
    assert rarest in shown_states(page)


def test_labels_stay_text_in_a_plot_and_a_workbook(cli):
    log = HOSTILE.filter(pl.col("state") != "日本")
    ax = statevalue.estimate(log, discount=1, terminal="").plot(matplotlib.figure.Figure().subplots())
    ax.figure.savefig("plot.png")  # as mathematics, $x^$ would raise
    assert "$x^$" in [label.get_text() for label in ax.get_yticklabels()]
    HOSTILE.write_csv("log.csv")
    assert cli("estimate", "log.csv", "--discount", 1, "--output", "values.xlsx").status == 0
    rows = list(openpyxl.load_workbook("values.xlsx").active.iter_rows(min_row=2))
    assert [(row[0].value, row[0].data_type, row[1].data_type) for row in rows] == [
        (label, "s", "n") for label in sorted(LABELS)
    ]


def test_the_report_command(cli):
    log = "state,reward\nA,1\n"
    assert cli("report", "-", "--discount", 1, "--last-row", "ends", "-o", "tiny.html", stdin=log.encode()).status == 0
    assert os.path.getsize("tiny.html") > 5000
    cli("report", "-", "--discount", 1).assert_refused("--output")
    cli("report", "-", "--discount", 1, "--output", "page.csv").assert_refused(".html")
