import html
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.figure
import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import statevalue
from statevalue import problems
from statevalue._support.digits import places_for, to_places
from statevalue.output.page.standing import standing_of
from tests.common.budget import examples
from tests.common.paths import EXAMPLES, STORED

SUBSCRIBERS = EXAMPLES / "subscribers.csv"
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
    log = request.getfixturevalue("data") / name / "transitions.csv.gz" if name else SUBSCRIBERS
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
    page, _ = opened(HOSTILE, discount=1, title=LABELS[0], unit="<i>")
    assert page.title() == LABELS[0]
    assert sorted(shown_states(page)) == sorted(LABELS)
    assert sorted(page.locator("#values .name").all_text_contents()) == sorted(LABELS)
    assert "<i>" in page.inner_text("#answer")


@pytest.mark.outside
def test_a_page_of_many_states_shows_few_and_finds_any(opened):
    page, table = opened(problems.random(20_000, ending=0.1).simulate(steps=60_000), discount=0.9)
    assert len(shown_states(page)) == 300
    page.fill("#search", rarest := table.sort("visits")["state"][0])
    assert rarest in shown_states(page)
    assert page.locator(".flow").count() == 12


@pytest.mark.outside
def test_a_slider_agrees_with_what_if_from_the_keyboard(opened):
    page, _ = opened(SUBSCRIBERS, discount=1)
    assert "ending at “trial”" in page.inner_text("label[for=lever1]")
    page.focus("#lever1")
    for _ in range(2):
        page.keyboard.press("ArrowLeft")
    gain = statevalue.what_if(SUBSCRIBERS, discount=1, ending={"trial": "-30%"}).new_episode()
    worth = statevalue.estimate(SUBSCRIBERS, discount=1).new_episode().value
    assert page.inner_text(".lever .change") == "−30%"
    assert page.inner_text("output b") == f"{worth + gain.value:.0f}"
    assert page.inner_text("output small") == f"+{gain.value:.0f} ({gain.lower:.0f} to {gain.upper:.0f})"


@pytest.mark.outside
def test_a_chosen_state_shows_its_neighbours(opened):
    paths = {"path": ["home > cart > buy", "home > cart", "ad > cart", "cart > buy", "home"] * 20}
    page, _ = opened(paths, discount=1, path="path", goal="buy", last_row="ends")
    page.locator("#values button", has_text="cart").press("Enter")
    sides = [sorted(page.locator(f"#chosen .{side} li").all_text_contents()) for side in ("from", "to")]
    assert sides == [["ad25%", "home50%", "starts here25%"], ["buy50%", "ends50%"]]
    assert page.inner_text("#chosen b") == page.inner_text("#values .dot:has-text('cart') b") == "50%"


@pytest.mark.outside
def test_the_page_fits_a_phone_and_prints_without_controls(opened):
    page, _ = opened(HOSTILE.with_columns(pl.col("state", "next_state") + "w" * 80), discount=1)
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    page.emulate_media(media="print")
    assert (page.is_visible("#lever1"), page.is_visible("output >> nth=0")) == (False, True)


def text_of(report, part):
    found = re.search(rf'<(\w+) id="{part}".*?</\1>', report.html, re.S)
    return found and " ".join(re.sub(r"<[^>]*>", "", found[0]).split())


def test_the_answer_is_in_the_users_words():
    log = {"Ticket No.": np.arange(200) // 2, "state": ["open", "late"] * 100, "cost": [10, 20, 10, 40] * 50}
    asked = {"episode": "Ticket No.", "discount": 1, "last_row": "ends"}
    report = statevalue.report(log, reward="cost", unit="£", **asked)
    assert text_of(report, "answer") == "The expected total “cost” for a new ticket is £40."
    assert text_of(report, "trust").startswith("From 100 tickets, the true figure is £38 to £42,")
    assert text_of(statevalue.report(log, measure="steps", **asked), "answer").startswith(
        "A new ticket takes 2.00 steps"
    )
    assert "best" not in report.html.lower()


def test_each_section_agrees_with_its_command():
    model = statevalue.fit(SUBSCRIBERS)
    report = model.report(discount=1)
    assert str(model.score(discount=1).total).split()[0] in text_of(report, "total")
    assert str(model.forecast(steps=12).total).split()[0] in text_of(report, "forecast")
    assert f"plus {model.attribute()['plus']:.0%}" in text_of(report, "removals")
    assert f"1{model.values(horizon=1).new_episode().value:.0f}" in text_of(report, "horizons")
    assert "Predicted" in text_of(report, "checks")
    assert [text_of(report, part) for part in ("types", "segments", "actions")] == [None] * 3


def test_a_goal_is_left_out_of_the_chart_and_its_last_page_is_in_the_flows():
    random = np.random.default_rng(0)
    paths = [
        f"p{page} > pay > buy" if random.random() < 0.02 else f"p{page}" for page in random.integers(200, size=9000)
    ]
    report = statevalue.report({"path": paths}, discount=1, path="path", goal="buy", last_row="ends")
    assert "buy" not in text_of(report, "values")
    assert "pay " in text_of(report, "flows")
    assert re.findall(r"“(\w+)”", text_of(report, "values")) == ["pay"]
    assert not re.search(r"p\d", text_of(report, "levers") or "")


def test_states_that_share_their_errors_can_still_differ():
    random = np.random.default_rng(0)
    lifetimes = random.geometric(0.05, 60)
    episode = np.arange(60).repeat(lifetimes)
    is_pro = random.random(len(episode)) < 0.5
    log = {"episode": episode, "state": np.where(is_pro, "pro", "basic"), "reward": 10 + 60 * is_pro}
    report = statevalue.report(log, discount=1, last_row="ends")
    assert report.estimate.interval("pro").lower < report.estimate["basic"]
    assert report.estimate.difference("pro", "basic").lower > 0
    assert "“pro” is the highest" in text_of(report, "values")


def test_the_page_claims_no_more_than_holds():
    paths = {"path": ["open > done", "open", "open > late > done"] * 30}
    asked = {"path": "path", "last_row": "ends"}
    steps = statevalue.report(paths, terminal="done", measure="steps", discount=1, **asked)
    assert text_of(steps, "answer").endswith("on average to end.")
    assert "chance" not in text_of(statevalue.report(paths, goal="done", discount=0.5, **asked), "answer")
    costs = pl.read_csv(SUBSCRIBERS).with_columns(pl.col("reward") - 12)
    report = statevalue.report(costs, discount=1, stderr=False)
    assert (text_of(report, "removals"), "too little data" in text_of(report, "values")) == (None, False)


@pytest.mark.parametrize("visits", [12, 40, 500])
@pytest.mark.parametrize("states", [2, 10, 200])
def test_no_state_stands_out_by_luck(states, visits):
    random = np.random.default_rng(states + visits)
    alarms = 0
    for _ in range(200):
        counts = random.integers(visits, 3 * visits, states)
        value = random.binomial(counts, 0.02) / counts
        table = pl.DataFrame({"value": value, "stderr": np.sqrt(value * (1 - value) / counts), "visits": counts})
        alarms += standing_of(table, 0.95).side.any()
    assert alarms <= 16  # 5%, and two standard errors


def test_a_true_winner_stands_out():
    table = pl.DataFrame({"value": [1.0] * 50 + [2.0], "stderr": 0.1, "visits": 100})
    standing = standing_of(table, 0.95)
    assert (standing.highest, standing.side.tolist()) == (50, [0] * 50 + [1])


@examples(200)
@given(st.floats(-1e9, 1e9), st.floats(1e-6, 1e6))
def test_digits_follow_the_interval(value, reach):
    places = places_for(value, value - reach, value + reach)
    if places is not None:
        assert abs(float(to_places(value, places).replace(",", "")) - value) <= reach / 5
        assert 10.0**-places > reach / 301


def test_chances_are_percentages_in_the_terminal():
    shown = repr(statevalue.estimate(EXAMPLES / "journeys.csv", discount=1, path="path", goal="buy", last_row="ends"))
    assert re.search(r"cart +50% +42% +59%", shown)  # 64 of 127
    assert [to_places(chance, 0, is_chance=True) for chance in (0, 0.001, 0.999, 1)] == ["0%", "<1%", ">99%", "100%"]


@pytest.mark.parametrize(
    ("options", "part", "words"),
    [
        ("--policy targeted.csv", "trust", "the policy makes a difference of +"),
        ("--by-action", "actions", "coupon"),
        ("--method td", "answer", "a new customer"),
        ("--no-stderr --threads 1", "trust", "has no interval"),
        ("--horizon 1-3 --difference settled wavering", "answer", "over the first 3 steps"),
        ("--by offer --segment-from first", "segments", "coupon"),
    ],
)
def test_the_options_of_estimate_and_the_command_that_the_page_gives(cli, options, part, words):
    for name in ("offers.csv", "targeted.csv"):
        shutil.copy(EXAMPLES / name, name)
    reading = "--episode customer --state mood --reward paid --terminated cancelled --discount 1"
    reading += " --action offer" * ("--policy" in options or "--by-action" in options)
    assert cli("report", "offers.csv", *f"{reading} {options} -o page.html".split()).status == 0
    page = SimpleNamespace(html=Path("page.html").read_text(encoding="utf-8"))
    assert words in text_of(page, part)
    command = shlex.split(html.unescape(re.search(r"<pre>(.*)</pre>", page.html)[1]))
    assert cli(*command[1:]).status == 0
    assert Path("page.html").read_text(encoding="utf-8") == page.html


def test_matplotlib_has_no_part_in_the_page():
    code = "import statevalue, sys; statevalue.report(sys.argv[1], discount=1); sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, SUBSCRIBERS]).returncode == 0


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


def test_a_mean_beside_a_sum_keeps_its_own_digits():
    columns = {"episode": "customer", "state": "mood", "reward": "paid", "terminated": "cancelled"}
    by_offer = statevalue.credit(EXAMPLES / "offers.csv", discount=1, by="offer", **columns)
    assert f"{by_offer.to_polars()['per_step'][0]:.2f}"[:3] in repr(by_offer).splitlines()[2].split()[3]


def test_checks_of_chances_speak_of_points_and_leave_the_goal_out_of_what_is_typical():
    """Both ways lead through the cart, so each of the three states converts at a half."""
    paths = ["ad > cart > buy"] * 3 + ["ad > cart"] + ["home > cart > buy"] + ["home > cart"] * 3
    report = statevalue.report({"path": paths * 200}, discount=1, path="path", goal="buy", last_row="ends")
    assert re.search(r"typically 50.0%, are off by about [\d.]+ points", text_of(report, "checks"))


def test_checks_call_steps_by_their_period():
    columns = {"episode": "Borrower", "time": "Rated on", "state": "Rating"}
    asked = {"goal": "D", "every": "year", "as_of": "latest", "horizon": 5, "method": "ml"}
    report = statevalue.report(EXAMPLES / "ratings.csv", **columns, **asked)
    assert re.search(r"Over \d+ years of the later part", text_of(report, "checks"))


PAYMENTS = {"episode": "Customer ID", "time": "Invoice date", "state": "Plan", "reward": "Amount", "ends_after": "31d"}


@pytest.mark.parametrize(
    ("name", "reading", "by"), [("subscribers.csv", {}, None), ("payments.csv", PAYMENTS, "Region")]
)
def test_stored_counts_give_the_page_of_their_log(tmp_path, name, reading, by):
    log, counts = EXAMPLES / name, tmp_path / "log.counts"
    statevalue.count(log, output=counts, by=by, **reading)
    of_log = statevalue.report(log, discount=1, by=by, **reading)
    of_counts = statevalue.report(counts, discount=1, by=by)
    assert re.findall('<section id="(.*?)"', of_counts.html) == re.findall('<section id="(.*?)"', of_log.html)
    assert re.findall("<b>(.*?)</b>", of_counts.html) == re.findall("<b>(.*?)</b>", of_log.html)
    assert text_of(of_counts, "answer") == text_of(of_log, "answer")
    assert "statevalue report log.counts" in text_of(of_counts, "made")
    assert tmp_path.name not in of_counts.html


def test_counts_with_no_sample_give_a_page_with_no_checks():
    paths = {"path": ["ad > buy", "ad"], "count": [30, 70]}
    report = statevalue.report(statevalue.count(paths, path="path", goal="buy", last_row="ends"), discount=1)
    assert text_of(report, "answer").startswith("A new journey reaches “buy” with a chance of 30%")
    assert "no check" in text_of(report, "trust")
    old = STORED / "v1" / "walk.counts"
    assert "From 5 episodes" in text_of(statevalue.report(old, discount=0.9), "trust")


def test_counts_remember_the_rows_that_were_dropped(tmp_path):
    def counted(episode):
        log = {"episode": [episode] * 4, "state": ["a", "gone", "a", "a"], "reward": [1, 0, 1, 1]}
        return statevalue.count(log, terminal="gone", after_end="ignore")

    (counted(1) + counted(2)).save(tmp_path / "both.counts")
    assert "Dropped in counting: 4 rows" in text_of(statevalue.report(tmp_path / "both.counts", discount=1), "made")


def test_periods_give_no_time_left():
    columns = {"episode": "Ticket No.", "time": "Changed at", "state": "Status"}
    asked = {"terminal": "Closed", "measure": "time", "every": "day", "as_of": "latest", "rows": "steps"}
    model = statevalue.fit(EXAMPLES / "tickets.csv", **columns, **asked)
    assert "still to come is" not in model.report(discount=1).html
    with pytest.raises(statevalue.InputError, match="cannot give the time that is left"):
        model.score(discount=1)
    with pytest.raises(statevalue.InputError, match="cannot give the time that is left"):
        model.forecast(steps=2)


def test_a_column_of_segments_counts_once():
    twice = statevalue.estimate(EXAMPLES / "payments.csv", discount=1, by=["Region"] * 2, **PAYMENTS)
    assert twice.name == "Region"


@pytest.mark.parametrize("as_given", [str, Path])
def test_the_page_names_a_file_of_features_without_its_folder(tmp_path, as_given):
    path = tmp_path / "features.csv"
    states = ["basic", "plus", "trial", "team", "paused"]
    pl.DataFrame({"state": states, "feature": list("abcbc"), "weight": 1}).write_csv(path)
    report = statevalue.report(SUBSCRIBERS, discount=0.9, method="lstd", features=as_given(path))
    assert "features features.csv" in text_of(report, "made")
    assert tmp_path.name not in report.html
