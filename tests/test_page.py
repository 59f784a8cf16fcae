"""The live view in a real browser."""

import re

import numpy as np
import pytest
from boards import orin_nano, write
from fakes import (
    NOON,
    ColourReader,
    fence_camera,
    filmed,
    in_background,
    visit,
    visiting,
    with_outputs,
)
from playwright.sync_api import expect
from servers import free_port, until

from foveate import Budget
from foveate.edge.camera import Camera
from foveate.edge.history.store import History
from foveate.edge.records import Event

LABEL = "<img src=x onerror=\"document.title='hacked'\">"
TOKEN, PHONE = "open-sesame", {"width": 390, "height": 844}


def watched(label="wren", view="0", token=TOKEN, **outputs):
    return in_background(visiting(label, live=True, view=view, token=token, **outputs))


def enter(page, name, text):
    page.fill(f"[name={name}]", text)
    page.keyboard.press("Enter")


def opened(page, loop):
    page.goto(f"{loop.view}/?token={TOKEN}")
    expect(page.locator("#connection")).to_have_text("live")


def test_it_shows_every_camera_and_a_visits_whole_picture(page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    cameras = [fence_camera(LABEL, live=True, name=name) for name in ("gate", LABEL)]
    with in_background(with_outputs(cameras, view="0", token=TOKEN)) as loop:
        opened(page, loop)
        expect(page.locator(".camera .name")).to_have_text(["gate", LABEL])
        expect(page.locator(".camera .state")).to_have_text([LABEL] * 2)
        expect(page.locator(".camera .tag")).to_contain_text([LABEL] * 2)
        expect(page.locator(".camera .number").first).to_have_text("1")
        corner = "canvas => [...canvas.getContext('2d').getImageData(9, 9, 1, 1).data]"
        red = page.locator(".camera canvas").last.evaluate(corner)
        assert red[:3] == pytest.approx([255, 0, 0], abs=12)
        page.locator("#visits b", has_text=LABEL).first.click()
        expect(page.locator("dialog img")).to_have_js_property("naturalWidth", 160)
    assert page.title() == "foveate" and "token" not in page.url
    assert all(url.startswith(loop.view) for url in asked)


def test_enter_puts_in_force_what_the_field_shows(page):
    address, now = str(free_port()), page.locator("[name=power] + small")
    with watched(view=address) as loop:
        opened(page, loop)
        page.fill("[name=power]", "40W")
        for _ in range(2):
            page.keyboard.press("Enter")
            expect(page.locator("#reply")).to_have_text("Applied.")
            assert loop.budget == Budget(40)
            loop.change_budget({"power_w": None})
            expect(now).to_have_text("Now no limit")
            expect(page.locator("#reply")).not_to_have_text("Applied.")
    with watched(view=address) as loop:
        loop.change_budget({"power_w": 70, "latency_ms": 900})
        expect(now).to_have_text("Now 70 W")
        page.click("#budget button")
        until(lambda: loop.budget == Budget(40, 900))


def test_a_field_that_is_edited_during_a_slow_reply_is_still_to_be_applied(page):
    with watched() as loop:
        opened(page, loop)
        held = []
        page.route("**/budget", lambda route: held.append(route), times=1)
        enter(page, "power", "40W")
        page.fill("[name=power]", "50W")
        page.fill("[name=latency]", "900")
        until(lambda: page.wait_for_timeout(20) or held)[0].continue_()
        expect(page.locator("#reply")).to_contain_text("not applied yet")
        assert loop.budget == Budget(40)
        page.keyboard.press("Enter")
        expect(page.locator("#reply")).to_have_text("Applied.")
        assert loop.budget == Budget(50, 900)


def test_a_limit_that_cannot_be_held_or_read_is_named(page):
    with watched() as loop:
        opened(page, loop)
        enter(page, "max-temp", "70C")
        expect(page.locator("#advice")).to_contain_text("No temperature can be read")
        enter(page, "power", "0.5W")
        expect(page.locator("#advice")).to_contain_text(re.compile(r"nearest possible is 3\.\d W"))
        expect(page.locator("#reply")).to_have_text("Set, but not held:")
        enter(page, "latency", "lots")
        expect(page.locator("#reply")).to_contain_text("Latency: Cannot read 'lots'")
        expect(page.locator("[name=latency]")).to_have_attribute("aria-invalid", "true")
        page.fill("[name=latency]", "")
        expect(page.locator("#reply")).not_to_contain_text("lots")


def test_a_boards_own_heat_limit_is_shown(page, tmp_path, monkeypatch):
    write(tmp_path, orin_nano())
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    with watched() as loop:
        opened(page, loop)
        limit = f"Now {loop.status().max_temp_c:g} C, the board's own"
        expect(page.locator("[name=max-temp] + small")).to_have_text(limit)


@pytest.mark.parametrize("token", ["Zk3+q9/Xw1aB7c==", "a&b=c d e", "percent%41", "100%+#sure"])
def test_a_pasted_token_opens_the_page(page, token):
    with watched(token=token) as loop:
        status = page.goto(f"{loop.view}/?token={token}").status
        expect(page.locator("#connection")).to_have_text("live")
        assert status == (401 if "#" in token else 200) and "token" not in page.url


def test_signing_in_on_a_phone_and_again_after_a_change_of_token(page):
    address, reply = str(free_port()), page.locator("#sign-in-reply")
    page.set_viewport_size(PHONE)
    with watched(view=address) as loop:
        assert page.goto(f"{loop.view}/?token=open-barley").status == 401
        expect(reply).to_have_text("That token is wrong.")
        assert reply.evaluate("node => parseFloat(getComputedStyle(node).fontSize)") >= 14
        enter(page, "token", f"{TOKEN} ")
        expect(page.locator("#connection")).to_have_text("live")
    with watched(view=address, token="another-one"):
        expect(reply).to_contain_text("The token has changed")
        expect(page.locator("main")).to_be_hidden()
        enter(page, "token", "another-one")
        expect(page.locator(".camera")).to_be_visible()


def test_the_history_is_by_the_viewers_days_and_outages_push_nothing_out(page, tmp_path):
    history = History(tmp_path / "history.sqlite", 1e9)
    for number in range(60):  # until 18:30 UTC it is the 15th in India
        history.add(visit(NOON + 600 * number, "fox" if number % 3 else "owl", "camera"), None, [])
    for number in range(50):
        down = Event(event="camera_down", time=NOON + 10**5 + number, camera="gate", reason="cut")
        history.add(down, None, [])
    with visiting("wren", state=tmp_path, view="0", token=TOKEN) as loop:
        opened(page, loop)
        expect(page.locator("#visits h3")).to_contain_text(["16 Jan 2027", "15 Jan 2027"])
        expect(page.locator("#by-label button")).to_have_text(
            ["all labels · 60", "fox · 40", "owl · 20"]
        )
        expect(page.locator("#outages li")).to_have_count(20)
        page.click("#older")
        expect(page.locator("#total")).to_have_text("49 to 60 of 60")
        page.select_option("#day", "2027-01-15")
        page.click("text=owl · 13")
        expect(page.locator("#visits b")).to_have_text(["owl"] * 13)
        page.locator("#visits button").first.click()
        expect(page.locator("dialog p")).to_contain_text("no longer kept")


def test_on_a_phone_text_is_legible_and_whole_and_the_form_stays_put(page):
    shape, label = [(90, 320)], "a great spotted woodpecker " * 4 + "x" * 60
    blank = filmed(lambda _: np.full((*shape[0], 3), 99, np.uint8), 9, 10, loop=True)
    cameras = [
        fence_camera(label, live=True, name="a"),
        Camera(ColourReader().recognizer(), blank, name="b"),
    ]
    page.set_viewport_size({"width": 390, "height": 1600})
    with in_background(with_outputs(cameras, view="0", token=TOKEN)) as loop:
        opened(page, loop)
        expect(page.locator(".camera canvas").last).to_have_js_property("width", 320)
        before, shape[0] = page.locator("#budget").bounding_box()["y"], (320, 90)
        expect(page.locator(".camera canvas").last).to_have_js_property("width", 90)
        measured = """() => {
            const [number, ...texts] = [".number", ".tag", ".state", "#visits b"].map(
                (selector) => document.querySelector(selector));
            return number && texts.every(Boolean) && texts[1].textContent.length > 99 && [
                number.getBoundingClientRect().height, document.documentElement.scrollWidth,
                texts.some((text) => text.scrollWidth > text.clientWidth),
                document.getElementById("budget").getBoundingClientRect().y];
        }"""
        height, width, is_cut, after = until(lambda: page.evaluate(measured))
        assert height >= 14 and (width, is_cut, after) == (390, False, before)


def test_an_outage_leaves_no_live_figure_and_a_gap_in_the_plots(page):
    gaps = """(canvas) => {
        const { width, height } = canvas;
        const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
        const inked = Array(width).fill("-");
        for (let at = 0; at < data.length; at += 4)
            if (data[at + 2] - data[at] > 120) inked[at / 4 % width] = "x";
        return inked.join("");
    }"""
    address = str(free_port())
    with watched(view=address) as loop:
        opened(page, loop)
        until(lambda: "xxxxx" in page.locator("#power").evaluate(gaps))
    expect(page.locator("#connection")).to_have_text("no connection")
    for figure in ("#power-now", "#tau-now", ".pace", "#budget small >> nth=0"):
        expect(page.locator(figure)).to_be_hidden()
    enter(page, "power", "40W")
    expect(page.locator("#reply")).to_contain_text("foveate does not answer. The budget may not")
    page.wait_for_timeout(2000)
    with watched(view=address):
        expect(page.locator("#power-now")).to_be_visible()
        expect(page.locator("#reply")).not_to_contain_text("does not answer")
        until(lambda: re.search("x-{8,}xx", page.locator("#power").evaluate(gaps)))


def test_a_mask_is_drawn_and_removed(page, tmp_path):
    with watched(state=tmp_path) as loop:
        opened(page, loop)
        expect(page.locator(".camera canvas")).to_have_js_property("width", 160)
        page.click(".masking")
        x, y, width, height = page.locator(".camera canvas").bounding_box().values()
        page.mouse.move(x + width / 2, y + height / 4)
        page.mouse.down()
        page.mouse.move(x - 9, y - 9)
        page.mouse.up()
        (mask,) = until(lambda: loop.cameras[0].masks)
        assert mask == pytest.approx((0, 0, 0.5, 0.25), abs=0.01)
        page.get_by_label("Remove this mask").click()
        until(lambda: not loop.cameras[0].masks)
        expect(page.locator(".mask")).to_have_count(0)
