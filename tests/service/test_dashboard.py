"""The dashboard in a real browser, on a live simulation."""

import contextlib
import json
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.resources import files
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest

import spinal
from spinal.api.demo import DEMOS
from spinal.common.files import read_yaml, yaml_text
from testkit import sized_robots
from testkit.browser import browser  # noqa: F401
from testkit.dashboard import PageOperator, StallingProxy, rest, serving
from testkit.processes import BRISK, PATIENT
from testkit.recordings import HOSTILE
from testkit.turntable import swaying_policy, write_robot
from tests.support import turntable_arm

pytestmark = [pytest.mark.slow, pytest.mark.live]
QUADRUPED = DEMOS["quadruped"]
PHONE = {"width": 390, "height": 750}
HIDE = """hidden => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
}"""
COVERED = """[...document.querySelectorAll("main button, .pad")].filter((control) => {
  const a = control.getBoundingClientRect();
  const b = document.getElementById("control-message").getBoundingClientRect();
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}).map((control) => control.id)"""


def still(status):
    return not any(status.command)


def moving(status):
    return status.command[0] > 0


def write_changed_robot(robot, path, **changes):
    own = {"safety": PATIENT | BRISK | {"ramp_s": 0.5}, "recording": {"folder": "recordings"}}
    path.write_text(yaml_text(read_yaml(robot) | own | changes))
    return path


@contextlib.contextmanager
def visiting(browser, service):  # noqa: F811
    with (
        contextlib.closing(StallingProxy(service.port)) as network,
        browser.new_context(viewport=PHONE, has_touch=True) as context,
    ):
        yield PageOperator(context.new_page(), service, network)


@pytest.fixture(scope="class")
def quadruped(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("dashboard"), str(QUADRUPED.folder / "quadruped.xml")
    robot = write_changed_robot(QUADRUPED.robot, folder / "robot.yaml", model=model, servo_hz=500)
    with serving(folder, robot, *map(QUADRUPED.policy, QUADRUPED.policies)) as service:
        service.recordings_folder = folder / "recordings"
        yield service


@pytest.fixture(scope="class")
def visitor(browser, quadruped):  # noqa: F811
    with visiting(browser, quadruped) as operator:
        yield operator


@pytest.fixture
def visit(visitor, quadruped):
    """All share one page, and the robot stays as it is for a test that wants it so. Any problem fails."""

    def go(state):
        if quadruped.status().state != state:
            rest(quadruped)
        visitor.run() if state == "running" else visitor.sees(state)
        visitor.sent.clear()
        return visitor

    yield go
    visitor.let_go()
    visitor.tab.set_viewport_size(PHONE)
    problems, visitor.problems = visitor.problems, []
    assert problems == []


class TestQuadruped:
    """In an order that lets the last seven share one run."""

    def test_only_a_held_button_arms_and_only_what_applies_is_enabled(self, visit, quadruped):
        operator = visit("idle")
        tab = operator.tab
        assert operator.enabled() == ["Take control"]
        tab.click("#take")
        tab.click("#arm", delay=300)
        tab.keyboard.press("Enter")
        tab.mouse.down()
        tab.mouse.move(5, 5)
        tab.wait_for_timeout(1200)
        tab.mouse.up()
        assert operator.enabled() == ["Hold to arm"]
        assert not any('"arm"' in each for each in operator.sent)
        operator.hold("#arm")
        operator.sees("ready")
        assert operator.enabled() == ["Start", "Stop"]
        tab.focus("#start")
        tab.keyboard.press("Space")
        operator.sees("stopped")
        assert quadruped.status().stop_cause == "estop"
        assert not any('"start"' in each for each in operator.sent)
        assert operator.enabled() == ["Reset"]
        assert "e-stop was pressed" in tab.inner_text("#cause")
        tab.click("#reset")
        operator.sees("idle")
        assert "dashboard. The e-stop was pressed." in tab.inner_text("#earlier")

    def test_an_estop_that_is_not_acknowledged_says_so_until_it_is(self, visit, quadruped):
        operator = visit("idle")
        operator.network.holds, operator.network.stalls = b"POST /api/estop", {"up"}
        operator.tab.wait_for_selector("[data-connection=lost]")
        operator.tab.keyboard.press("Space")
        operator.tab.get_by_text("NOT ACKNOWLEDGED").wait_for()
        assert quadruped.status().stop_cause is None
        operator.network.stalls = set()
        operator.tab.get_by_text("E-stop acknowledged").wait_for()
        operator.until(lambda now: now.stop_cause == "estop")

    def test_another_origins_page_can_do_nothing(self, visit, quadruped, tmp_path):
        operator = visit("idle")
        with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            other = operator.tab.context.new_page()
            other.goto(f"http://127.0.0.1:{server.server_port}/")
            server.shutdown()
        attempts = """async ([url, token]) => {
          const load = (tag) => new Promise((done) => document.body.append(Object.assign(document.createElement(tag),
            { src: tag === "iframe" ? url : `${url}/assets/dom.js`, onload: () => done(true), onerror: () => done(false) })));
          const stream = new WebSocket(`${url.replace("http", "ws")}/api/stream`, ["spinal", `token.${token}`]);
          const opened = new Promise((done) => (stream.onopen = stream.onerror = ({ type }) => done(type === "open")));
          const post = (options) => fetch(`${url}/api/estop`, { method: "POST", credentials: "include", ...options });
          await Promise.allSettled([load("iframe"), post({ mode: "no-cors" }), post({ headers: { Authorization: `Bearer ${token}` } })]);
          const read = fetch(`${url}/api/dashboard/robot`, { credentials: "include" }).then(() => true, () => false);
          return Promise.all([opened, read, load("script")]);
        }"""  # noqa: E501
        assert other.evaluate(attempts, [operator.network.url, quadruped.token]) == [False] * 3
        assert other.frames[1].url.startswith("chrome-error:")
        other.close()
        assert quadruped.status().stop_cause is None

    def test_the_estop_is_in_view_at_any_size_and_the_robot_is_drawn(self, visit):
        tab = visit("idle").tab
        tab.wait_for_selector("#scene-note", state="hidden")
        for width, height in ((320, 520), (667, 330), (800, 1100), (1440, 900)):
            tab.set_viewport_size({"width": width, "height": height})
            tab.evaluate("scrollTo(0, 1e5)")
            box = tab.locator("#estop").bounding_box()
            assert 0 <= box["y"] < 20
            assert box["height"] > 50
            assert 0 < box["x"] < width - box["width"] < width - 120
            assert tab.evaluate("document.documentElement.scrollWidth") == width
        count = """canvas => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
          .filter((red, at, all) => at % 4 === 0 && all[at + 2] - red > 70).length"""
        tab.wait_for_timeout(300)
        assert tab.eval_on_selector("#scene", count) > 3000  # the blue trunk

    def test_two_thumbs_walk_and_turn_it_and_letting_go_in_any_way_is_zero(self, visit, quadruped):
        operator = visit("running")
        tab = operator.tab
        fingers, (x, y), (u, v) = tab.context.new_cdp_session(tab), *map(operator.middle, ("#walk", "#turn"))

        def touch(kind, *points):
            points = [{"id": number, "x": x, "y": y} for number, (x, y) in enumerate(points)]
            fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        touch("touchStart", (x, y), (u, v))
        touch("touchMove", (x, y - 90), (u - 20, v))
        top = quadruped.status().command_ranges[0][1]
        status = operator.until(lambda now: now.command[0] == pytest.approx(top) and now.command[2] > 0)
        assert status.command[1] == 0
        tab.wait_for_timeout(2000)
        touch("touchEnd")
        operator.until(still)
        assert json.loads([each for each in operator.sent if "velocity" in each][-1])["velocity"] == [0, 0, 0]
        for let_go in (
            partial(tab.keyboard.up, "w"),
            partial(tab.evaluate, "dispatchEvent(new Event('blur'))"),
            partial(tab.evaluate, HIDE, True),
        ):
            tab.keyboard.down("w")
            operator.until(moving)
            let_go()
            operator.until(still)
            tab.keyboard.up("w")
        operator.until(lambda now: now.commander is None and now.state == "running")
        tab.evaluate(HIDE, False)
        tab.click("#recordings summary")
        with tab.expect_download() as download:
            tab.locator("#files:not([inert]) button").first.click()
        truth = spinal.load_recording(download.value.path()).truth
        assert np.ptp(truth["position"][:, 0]) > 0.5

    @pytest.mark.parametrize("stalls", [{"up", "down"}, {"up"}], ids=["both ways", "towards the robot"])
    def test_a_stalled_connection_is_shown_and_its_return_resumes_nothing(self, visit, quadruped, stalls):
        operator = visit("running")
        tab = operator.tab
        tab.keyboard.down("w")
        operator.until(moving)
        operator.network.stalls = stalls
        tab.get_by_text("Connection lost").wait_for()
        assert "grayscale" in tab.eval_on_selector("#joint-card", "card => getComputedStyle(card).filter")
        assert operator.enabled() == ["Stop"]
        operator.until(still)
        operator.sent.clear()
        operator.network.stalls = set()
        operator.sees("running")
        tab.wait_for_selector("#take:enabled")
        assert tab.inner_text("#control-message") == "You lost control, because the connection was lost."
        assert tab.evaluate(COVERED) == []
        assert {json.loads(each)["action"] for each in operator.sent} <= {"release"}
        tab.click("#take")
        tab.wait_for_selector("#release")
        tab.keyboard.down("w")
        tab.wait_for_timeout(200)  # it repeats, as it was never let go
        assert still(quadruped.status())
        assert not any("velocity" in each for each in operator.sent)

    def test_a_robot_that_holds_its_pose_shows_what_the_operator_has_to_do(self, visit):
        operator = visit("running")
        # Only an arm holds, so the proxy edits the statuses. It keeps their length.
        operator.network.swaps = {b'"running"': b'"holding"', b'"stop_cause":null': b'"stop_cause":"xy"'}
        operator.sees("holding")
        assert operator.tab.inner_text("#detail") == "Secure the load, then stop"
        assert "drives are still on" in operator.tab.inner_text("#cause")
        assert operator.tab.locator(".actions .primary:enabled:visible").all_inner_texts() == ["Stop"]

    def test_a_policy_is_picked_and_uploaded_while_running_and_a_bad_one_is_named(self, visit, quadruped):
        operator = visit("running")
        tab = operator.tab
        tab.get_by_role("radio", name="walk-delta").click()
        tab.get_by_role("radio", name="walk-delta", checked=True).wait_for()
        operator.upload("bad.onnx", b"no network")
        tab.get_by_text("refused. bad.onnx: is truncated, or is not an ONNX file").wait_for()
        for answer, name in ((None, "歩行 (2)"), ("Keep both", "歩行 (2)-2"), ("Replace", "歩行 (2)")):
            operator.upload("歩行 (2).onnx", QUADRUPED.policy().read_bytes())
            if answer:
                tab.get_by_role("button", name=answer).tap()
            tab.get_by_text(f"{name} is loaded, and").wait_for()
        tab.get_by_label("Unload 歩行 (2)", exact=True).tap()
        tab.locator("#answers button", has_text="Unload").tap()
        assert "422" in operator.problems.pop()
        status = operator.until(lambda now: now.policies == ["walk", "walk-delta", "歩行 (2)-2"])
        assert (status.state, status.policy) == ("running", "walk-delta")

    def test_a_policy_is_tuned_for_all_joints_and_for_one_and_then_saved(self, visit, quadruped, tmp_path):
        operator = visit("running")
        tab = operator.tab
        tab.click("#tuning summary")
        tab.get_by_label("Raise kd").click()
        names = list(operator.until(lambda now: now.tuning).joints)
        tab.select_option("#tuned-joints", names[1])
        tab.get_by_label("Lower kd").click()
        operator.until(lambda now: now.tuning == {"kd": dict.fromkeys(set(names) - {names[1]}, 1.05)})
        tab.select_option("#tuned-joints", "")
        tab.wait_for_selector("[aria-label='Raise kd']:disabled")
        with tab.expect_download() as download:
            tab.click("#save-tuned")
        download.value.save_as(path := tmp_path / download.value.suggested_filename)
        assert names[1] in spinal.load_policy(path).spec.sources["kd"]
        tab.click("#untune")
        assert operator.until(lambda now: not now.tuning).state == "running"
        tab.click("#tuning summary")

    def test_the_estop_acts_as_it_is_pressed_though_the_stream_and_all_else_hang(self, visit, quadruped):
        operator = visit("running")
        tab = operator.tab
        operator.network.holds = b"GET /api/"
        tab.evaluate("""() => {
          const { send } = WebSocket.prototype, { signal } = (window.hanging = new AbortController());
          WebSocket.prototype.send = () => {};
          signal.onabort = () => (WebSocket.prototype.send = send);
          for (let each = 0; each < 8; each++) fetch(`api/recordings/${each}`, { signal }).catch(() => {});
        }""")
        tab.wait_for_selector("[data-connection=lost]")
        tab.mouse.wheel(0, 2000)
        tab.mouse.move(*operator.middle("#estop"))
        tab.mouse.down()
        operator.until(lambda now: now.stop_cause == "estop")
        tab.get_by_text("E-stop acknowledged").wait_for()
        tab.evaluate("hanging.abort()")

    def test_an_open_list_of_recordings_follows_new_runs_and_marks_faults(self, visit, quadruped, tmp_path):
        tab = visit("idle").tab
        quadruped.estop()
        tab.evaluate("document.getElementById('recordings').open = true")
        tab.locator("#files button:first-child", has=tab.locator(".tag:visible", has_text="Fault")).wait_for()
        for name, fault in (("good", []), ("bad", ["reboot@0.05,joint=elbow"])):
            robot, path = write_robot(tmp_path / "robot.yaml", safety=BRISK), tmp_path / f"{name}.mcap"
            sim = spinal.Simulation(lockstep=True, faults=fault)
            spinal.run(robot, swaying_policy(tmp_path / f"{name}.onnx"), sim, duration_s=0.2, record=path)
            shutil.copy(path, quadruped.recordings_folder)
        (quadruped.recordings_folder / "cut.mcap").write_bytes(path.read_bytes()[:-999])
        tab.get_by_text("cut.mcap").wait_for()
        rows = [row.locator(".tag:visible").all_inner_texts() for row in tab.locator("#files button").all()]
        assert rows == [["Current", "Fault"], ["Unfinished"], ["Fault"], []]


@pytest.mark.long
def test_a_robot_of_120_oddly_named_joints_is_listed_and_asks_for_its_confirmations(
    browser,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    plain, names = sized_robots.joint_names(120), [HOSTILE, "__proto__", "7", *sized_robots.joint_names(117)]
    robot, model = sized_robots.make_robot(tmp_path, 120, 10, {}).path, tmp_path / "model.xml"
    first, *arms = model.read_text().split("<joint name=")
    arms = [
        quoteattr(new) + arm.removeprefix(f'"{old}"')
        for old, new, arm in zip(plain, names, arms, strict=True)
    ]
    model.write_text("<joint name=".join([first, *arms]))
    joints = dict(zip(names, read_yaml(robot)["joints"].values(), strict=True))
    write_changed_robot(robot, robot, name=HOSTILE, joints=joints, servo_hz=100, needs_support=True)
    monkeypatch.setattr(sized_robots, "joint_names", lambda _: names)
    policy = sized_robots.make_policy(tmp_path, 120, hidden=(8,)).path.rename(tmp_path / "<img src=x>.onnx")
    with serving(tmp_path, robot, policy) as service, visiting(browser, service) as operator:
        tab = operator.tab
        assert tab.locator("#joints [data-part=name]").all_text_contents() == names
        assert tab.text_content("#name") == HOSTILE
        assert tab.locator("img, main a").count() == 0
        assert tab.text_content("#policies [data-part=name]") == service.status().policy
        assert tab.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        operator.network.swaps = {b'"simulated":true': b'"simulated":null'}  # only hardware is asked its pose
        tab.click("#take")
        tab.check("#at-rest")
        operator.hold("#arm")
        tab.click("#start")
        operator.sees("running")
        assert any('"at_rest":true' in each for each in operator.sent)
        assert not tab.is_checked("#at-rest")
        tab.click("#stop")
        operator.hold("#support")
        operator.sees("idle")
        assert operator.problems == []


@pytest.mark.long
def test_sliders_change_one_value_of_the_command_and_a_tap_changes_none(browser, tmp_path):  # noqa: F811
    robot = write_robot(tmp_path / "robot.yaml", fixed_base=True)
    write_changed_robot(robot, robot)
    policy = turntable_arm.gripping_policy(tmp_path / "grip.onnx")
    with serving(tmp_path, robot, policy) as service, visiting(browser, service) as operator:
        tab, bar = operator.tab, "[data-name=grip] .slider"
        assert tab.get_attribute(bar, "aria-disabled") == "true"
        operator.run()
        place = operator.until(lambda now: now.command).command[:3]
        tab.click(f"{bar}[aria-disabled=false]")
        assert not any('"command"' in each for each in operator.sent)
        x, y = operator.middle(bar)
        tab.mouse.down()
        tab.mouse.move(x + 180, y, steps=4)
        tab.mouse.up()
        assert operator.until(lambda now: now.command[3] == 0.4).command[:3] == place
        tab.click("[data-name=y] [data-part=more]")
        moved = operator.until(lambda now: now.command[1] != place[1]).command
        assert moved == pytest.approx([place[0], place[1] + 0.01, place[2], 0.4])
        assert operator.problems == []


def test_a_command_in_a_message_is_shown_as_code_and_markup_stays_text(browser):  # noqa: F811
    script = (files("spinal.service.dashboard") / "assets/dom.js").read_text().replace("export ", "")
    with browser.new_page() as tab:
        tab.add_script_tag(content=script)
        tab.evaluate("text => showText(document.body, text)", f"Run `spinal check`. {HOSTILE}")
        assert tab.text_content("body") == f"Run spinal check. {HOSTILE}"
        assert tab.locator("body *").all_text_contents() == ["spinal check"]
