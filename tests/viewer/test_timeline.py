"""Investigations on the timeline, in real browsers. The times follow from how the traces are made."""

import pytest

import longpole
from support.commands import refusal
from support.pages import HOSTILE, viewing
from support.tabs import PATH_ROW, SIZE, ChromiumTab, firefox
from support.traces import MS, Kineto

pytestmark = pytest.mark.heavy

DEPTH = 130
LONG_NAME = "relu<" + "float, " * 100 + ">"
THREAD_ROW = 56
"""The middle of the first track's first row."""


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """Three steps of 100 ms. The second kernel of each is launched while the first runs."""
    made = Kineto()
    for at in 0, 100_000, 200_000:
        made.op("forward", at, at + 40_000, **{"Input Dims": [[3, 5]]})
        made.launch("gemm", at + 1000, at + 2000, at + 60_000)
        made.launch(LONG_NAME, at + 3000, at + 60_000, at + 80_000)
        made.op("log", at + 40_000, at + 50_000)
        made.call("DeviceSynchronize", at + 50_000, at + 80_010)
        made.op(HOSTILE, at + 80_010, at + 100_000)
    for depth in range(DEPTH - 1):
        made.op("deep", 290_000 + depth, 291_000 - depth)
    made.op("needle", 290_500, 290_501)
    return made.write(tmp_path_factory.mktemp("steps"))


@pytest.fixture(scope="module")
def file(steps):
    longpole.report(longpole.load(steps), steps.with_name("report.html"))
    return steps.with_name("report.html").as_uri()


@pytest.fixture(scope="module")
def live(steps):
    with viewing(steps) as url:
        yield url


@pytest.fixture
def tab(browser):
    problems, page = [], browser.new_page(viewport=SIZE)
    page.set_default_timeout(120_000)
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    yield ChromiumTab(page)
    page.close()
    assert problems == []


def select_and_follow(tab):
    tab.click(tab.on_canvas(145 / 300, THREAD_ROW))
    assert tab.name() == "log"
    assert tab.run("return document.querySelector('#panel').getBoundingClientRect().bottom") <= 720
    assert tab.facts()["Time"] == "10.0 ms, from 140.000 ms to 150.000 ms"
    assert (tab.facts()["On the path"], tab.facts()["Slack"]) == ("no", "30.0 ms")
    tab.press("ArrowRight")
    assert (tab.name(), tab.facts()["State"]) == ("hipDeviceSynchronize", "30.0 ms waiting")
    tab.press("[")
    assert (tab.name(), tab.facts()["On the path"]) == (LONG_NAME, "20.0 ms")
    assert [verb for verb, _ in tab.listed("Links")] == ["Launched by", "Queued behind", "Held up"]
    tab.click(tab.middle_of("#panel dd button"))
    assert (tab.name(), tab.facts()["Time"][:22]) == ("hipLaunchKernel", "2.00 us, from 103.0000")
    # What runs under this launch is gemm.
    [(verb, text)] = tab.listed("Links")
    assert (verb, text[:5], text[-13:]) == ("Launched", "relu<", "57.0 ms later")
    tab.press("ArrowUp")
    assert (tab.name(), tab.listed("Arguments")) == ("forward", [("input_dims", "[[3,5]]")])
    tab.press("]")
    seen = [tab.name()]
    for key in "nnnp":
        tab.press(key)
        seen.append(tab.name())
    assert seen == ["gemm", LONG_NAME, "hipDeviceSynchronize", HOSTILE, "hipDeviceSynchronize"]
    assert tab.run("return document.images.length") == 0


def search_and_restore(tab):
    tab.press("0")
    tab.click(tab.on_canvas(0.3, 10), until=tab.on_canvas(1 - 1 / 300, 10))
    tab.find("LO")  # log, and the floats in a kernel's name
    assert (tab.text("#matches"), tab.name()) == ("1 of 4 matches in the range", LONG_NAME)
    tab.press("g", "g")
    assert (tab.text("#matches"), tab.name()) == ("3 of 4 matches in the range", "log")
    tab.press("Escape", "Escape")
    tab.find("no such name")
    assert tab.text("#matches") == "No matches in the range"
    tab.press("Escape")
    tab.find("needle")
    # The address is written after each pause in typing, and `top` last.
    tab.until(lambda: (state := tab.state()).get("find") == "needle" and "top" in state)
    assert tab.state()["match"] == "1"
    start, end = map(int, tab.state()["range"].split("-"))
    assert (start, end) == pytest.approx((90 * MS, 299 * MS), abs=MS)
    tab.on_canvas(0, 0)
    link, scrolled = tab.address(), tab.run("return scrollY")
    tab.open(link)
    tab.until(lambda: abs(tab.run("return scrollY") - scrolled) < 1)
    assert (tab.name(), tab.text("#matches")) == ("needle", "1 of 1 match in the range")
    # It is on screen, though it lies under 130 rows.
    row = 43 + 5 + 17 * DEPTH + 8 - int(tab.state()["top"])
    tab.hover(tab.on_canvas(0.5, row))
    assert tab.text("#tip").startswith("needle\ncall, 1.00 us")


def predict(tab, live):
    """With gemm twice as fast, each step is 29 ms shorter."""
    tab.open(f"{live}#whatif=name%3Dgemm%26factor%3D2")
    tab.until(lambda: "213 ms" in tab.text("#prediction"))  # It may move the timeline down.
    tab.click(tab.on_canvas((71 + 40) / 300, PATH_ROW))
    assert (tab.name(), tab.facts()["Predicted"]) == (
        LONG_NAME,
        "20.0 ms, from 102.000 ms to 122.000 ms",
    )
    tab.press("p", "ArrowDown")
    assert tab.facts()["Predicted"] == "29.0 ms, from 73.000 ms to 102.000 ms"
    assert (tab.name(), tab.facts()["Measured"]) == ("gemm", "58.0 ms")
    tab.hover(tab.on_canvas(0.8, PATH_ROW))
    assert tab.text("#tip") == ""
    tab.click(tab.middle_of("#predicted input"))
    assert tab.facts()["Time"] == "58.0 ms, from 102.000 ms to 160.000 ms"


@pytest.mark.parametrize("page", ["file", "live"])
def test_an_investigation_goes_alike_in_the_file_and_from_the_server(tab, page, request):
    tab.open(request.getfixturevalue(page))
    select_and_follow(tab)
    search_and_restore(tab)


def test_a_what_if_is_drawn_at_its_own_times(tab, live):
    predict(tab, live)


@pytest.mark.timeout(900)
# The driver leaves its log and its socket to the collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
def test_all_that_in_firefox(file, live, tmp_path):
    with firefox(tmp_path) as tab:
        tab.open(file)
        select_and_follow(tab)
        search_and_restore(tab)
        predict(tab, live)


def test_old_addresses_keys_and_the_tooltip(tab, file):
    tab.open(f"{file}#from=100000000&to=200000000&find=log&open=0")
    tab.hover(tab.on_canvas(0.7, PATH_ROW))
    assert (tab.text("#tip")[:5], tab.text("#matches")) == ("relu<", "3 matches")
    tab.press("d")
    assert tab.text("#tip").startswith(HOSTILE)  # The view has moved under the pointer.
    tab.hover(tab.middle_of("#reset"))
    assert tab.run("return document.querySelector('#tip').hidden")
    tab.press("s", "m")
    tab.until(lambda: tab.state().get("range") == f"{90 * MS}-{240 * MS}")
    tab.page.go_back()
    tab.until(lambda: tab.run("return document.querySelector('#range').hidden"))
    tab.press("?")
    assert tab.page.get_by_role("dialog", name="Keys").is_visible()


def test_a_name_in_a_table_leads_to_its_longest_call(tab, report):
    tab.open(report)
    tab.page.get_by_role("region", name="All names").get_by_role("button", name="gemm").click()
    tab.until(lambda: tab.name() == "gemm")
    assert tab.facts()["Time"].endswith("to 450.014 ms")


def test_a_small_budget_holds_and_the_page_says_what_it_merged(tab, tmp_path):
    made, path = Kineto(), tmp_path / "r.html"
    for call in range(60_000):
        made.op(f"f{call * call % 97}", start := 1000 * call + call**3 % 311, start + call**3 % 599)
    made.op("rare", 30_000_950, 30_000_951)
    longpole.report(longpole.load(made.write(tmp_path)), path, max_size=10**6)
    assert 400_000 < path.stat().st_size <= 10**6
    tab.open(path.as_uri())
    assert "are merged" in tab.text("#resolution")
    tab.hover(tab.on_canvas(0.5, THREAD_ROW))
    assert "short events" in tab.text("#tip")
    tab.find("rare")
    assert (tab.name(), tab.facts()["Time"][:7]) == ("rare", "1.00 us")
    tab.press("Escape", "Escape")
    tab.find("f0")
    held, merged = (int(word) for word in tab.text("#matches").split()[2:6:3])
    assert held + merged == len(range(0, 60_000, 97))
    assert "1MB" in refusal("report", tmp_path / "trace.json", "--max-size", "10KB")
