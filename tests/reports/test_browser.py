"""Pages in a real browser."""

import io

import numpy as np
import pytest
from PIL import Image

import spinal
from spinal.api.demo import find_demo
from spinal.api.report import report
from spinal.reports import html
from testkit.browser import browser  # noqa: F401
from testkit.recordings import HOSTILE
from tests.support import firefox

pytestmark = pytest.mark.slow
OVERFLOWING_TABLES = (
    "[...document.querySelectorAll('.scrolls')].filter((box) => box.scrollWidth > box.clientWidth).length"
)
RANGES = "['xaxis', 'yaxis'].flatMap((axis) => document.querySelector('.plot').layout[axis].range)"


@pytest.fixture
def visit(browser):  # noqa: F811
    """Fails the test on any message in the console, any dialog, and any request but for the page."""
    tab, problems = browser.new_page(has_touch=True), []
    tab.set_default_timeout(120_000)  # for a busy computer
    for event in ("console", "pageerror", "dialog"):
        tab.on(event, lambda what: problems.append(str(what)))

    def go(path, width):
        tab.on("request", lambda request: request.url == path.as_uri() or problems.append(request.url))
        tab.set_viewport_size({"width": width, "height": 800})
        tab.goto(path.as_uri())
        return tab

    yield go
    tab.close()
    assert problems == []


def drawn(plot):
    plot.scroll_into_view_if_needed()
    plot.locator(".main-svg").first.wait_for()
    return plot


def test_on_a_phone_every_plot_draws_within_the_screen(visit, stopped, normal, tmp_path):
    tab = visit(report(stopped, normal, output=tmp_path / "report.html").page, 380)
    assert tab.locator("h1").inner_text().startswith(HOSTILE)
    assert tab.locator(".verdict").first.bounding_box()["y"] < 400
    plots = tab.locator(".plot").all()
    assert len(plots) > 15
    assert all(drawn(plot).locator(".js-line, image").count() for plot in plots)
    assert tab.evaluate("document.documentElement.scrollWidth") == 380
    assert tab.evaluate(OVERFLOWING_TABLES) == 0


def test_the_animation_plays_scrubs_and_matches_the_gif_and_plots_zoom_together(visit, go2, tmp_path):
    files = {"output": tmp_path / "report.html", "gif": tmp_path / "go2.gif"}
    result = report(go2, **files, gif_span_s=(3, 3.01), diagnose=False)
    tab = visit(result.page, 1200)
    canvas, clock = tab.locator("canvas"), tab.locator("output")
    canvas.evaluate("canvas => Object.assign(canvas.style, {width: '480px', height: '300px'})")
    tab.get_by_label("Time").fill("3")
    ours, theirs = (
        np.ptp(np.array(Image.open(each).convert("RGB")), axis=2) > 70  # the trunk and the shins
        for each in (io.BytesIO(canvas.screenshot()), result.gif)
    )
    assert (ours[:300] & theirs).sum() > 0.85 * (ours[:300] | theirs).sum() > 1000
    tab.get_by_role("button", name="Play").click()
    clock.filter(has_not_text="3.00").wait_for()
    tab.get_by_role("button", name="Pause").click()
    assert float(clock.inner_text().split()[0]) > 3
    first, later = drawn(tab.locator(".plot").first), tab.locator(".plot").nth(9)
    box = first.bounding_box()
    tab.mouse.move(box["x"] + 200, box["y"] + 100)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 300, box["y"] + 100, steps=3)
    tab.mouse.up()
    spans = [drawn(plot).evaluate("plot => plot.layout.xaxis.range") for plot in (first, later)]
    assert spans[0] == spans[1]
    assert spans[0][1] - spans[0][0] < 3
    tab.get_by_role("button", name="Around the stop").last.click()
    drawn(later).page.wait_for_timeout(200)
    assert np.ptp(later.evaluate("plot => plot.layout.xaxis.range")) == pytest.approx(6, abs=0.01)
    assert clock.inner_text() == f"{spinal.load_recording(go2).result['policy_time_s']:.2f} s"
    later.dblclick(delay=20)
    tab.wait_for_timeout(400)
    assert np.ptp(later.evaluate("plot => plot.layout.xaxis.range")) > 9
    tab.get_by_label("Time").press("End")
    end_s = float(clock.inner_text().split()[0])
    tab.get_by_role("button", name="Play").click()
    tab.wait_for_function(f"() => parseFloat(document.querySelector('output').textContent) < {end_s - 1}")


def write_ramp(folder, timed):
    """Write a page whose one plot has y = x from 0 to 100, and a limit far above."""
    line = html.Series("", np.arange(101), np.arange(101))
    ramp = html.plot("Ramp", [line], x_range=(0, 100), limits=[html.Limit(500)], timed=timed)
    (folder / "ramp.html").write_text(html.page("Ramp", ramp, *map(html.text, "a" * 99)))
    return folder / "ramp.html"


@pytest.mark.parametrize("timed", [True, False])
def test_a_finger_zooms_both_axes_undoes_that_and_still_scrolls_the_page(visit, tmp_path, timed):
    tab = visit(write_ramp(tmp_path, timed), 380)
    area = drawn(tab.locator(".plot")).locator(".nsewdrag").bounding_box()
    whole, screen = tab.evaluate(RANGES), tab.context.new_cdp_session(tab)

    def swipe(*shares):
        points = [
            [{"x": area["x"] + x * area["width"], "y": area["y"] + y * area["height"]}] for x, y in shares
        ]
        kinds = ["touchStart", *["touchMove"] * (len(points) - 1), "touchEnd"]
        for kind, touching in zip(kinds, [*points, []], strict=True):
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touching})

    swipe((0.2, 0.5), (0.3, 0.5), (0.4, 0.52))
    tab.wait_for_function(f"() => {RANGES}[0] > 0")
    assert tab.evaluate(RANGES) == pytest.approx([20, 40, 18.4, 41.6], abs=0.5)
    for _ in range(20):  # on a busy computer, two taps can come too far apart
        if tab.evaluate(RANGES)[0] > 0:
            swipe((0.5, 0.5))
            swipe((0.5, 0.5))
    assert tab.evaluate(RANGES) == pytest.approx(whole, rel=0.01)
    swipe((0.5, 0.9), (0.5, 0.5), (0.52, 0.1))
    tab.wait_for_function("() => scrollY > 0")
    assert tab.evaluate(RANGES)[:2] == [0, 100]


@pytest.mark.long
@pytest.mark.skipif(not firefox.PROGRAM, reason="needs firefox")
def test_firefox_draws_an_overlay_on_a_phone_and_zooms_by_mouse_and_by_finger(stopped, normal, tmp_path):
    page = report(stopped, normal, output=tmp_path / "report.html").page
    with firefox.firefox(tmp_path) as tab:
        tab.open(page.as_uri(), 380)
        tab.evaluate("document.querySelector('.plot').scrollIntoView()")
        tab.wait_for("document.querySelector('.js-line') && document.querySelector('output').textContent")
        assert tab.evaluate(OVERFLOWING_TABLES) == 0
        for pointer in ("mouse", "touch"):
            tab.open(write_ramp(tmp_path, timed=True).as_uri(), 600)
            tab.wait_for("document.querySelector('.js-line')")
            area = tab.evaluate("document.querySelector('.nsewdrag').getBoundingClientRect()")
            tab.drag(pointer, *((area["x"] + x * area["width"], area["y"] + 50) for x in (0.2, 0.3, 0.4)))
            tab.wait_for(f"{RANGES}[2] > 0")
            assert tab.evaluate(RANGES) == pytest.approx([20, 40, 18.4, 41.6], abs=0.5)
    assert tab.problems == []


def test_markup_in_any_label_is_shown_as_it_was_typed(visit, tmp_path):
    series = [
        html.Series(HOSTILE, [0, 1], [1, 2], between=([0, 1], [2, 3])),
        html.Series("b", [0], [0], "points"),
    ]
    marks = {"limits": [html.Limit(1, HOSTILE)], "bands": [html.Band(0, 1, HOSTILE)]}
    lines = html.plot(HOSTILE, series, HOSTILE, HOSTILE, **marks)
    cells = html.heat_map(HOSTILE, [[1, np.nan]], [0, 1], [HOSTILE], value_label=HOSTILE)
    words = html.section(HOSTILE, html.table([HOSTILE], [[HOSTILE]]), html.code(HOSTILE))
    (tmp_path / "page.html").write_text(html.page(HOSTILE, lines, cells, words))
    tab = visit(tmp_path / "page.html", 1200)
    assert [drawn(plot).text_content().count(HOSTILE) for plot in tab.locator(".plot").all()] == [5, 2]
    assert tab.locator("section").text_content().count(HOSTILE) == 4
    assert tab.locator("img, main a").count() == 0


def test_an_arms_tip_ends_in_the_ring_that_marks_its_target(visit, tmp_path):
    arm, path = find_demo("arm"), tmp_path / "arm.mcap"
    spinal.run(arm.robot, arm.policy(), spinal.Simulation(lockstep=True), duration_s=3, record=path)
    result = report(path, output=tmp_path / "report.html", gif=tmp_path / "arm.gif", gif_span_s=(2.9, 2.91))
    tab = visit(result.page, 1200)
    tab.get_by_label("Time").fill("2.9")
    for each in (io.BytesIO(tab.locator("canvas").screenshot()), result.gif):
        red, green, blue = np.array(Image.open(each).convert("RGB"), int).transpose(2, 0, 1)
        marked, forearm = np.argwhere((green - red > 70) & (green > blue)), np.argwhere(red - blue > 70)
        (top, left), (_, right) = marked.min(axis=0), marked.max(axis=0)
        radius = (right - left) / 2
        assert np.linalg.norm(forearm - (top + radius, left + radius), axis=1).min() < radius / 2
