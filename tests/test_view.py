import http.client
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest
from fakes import visiting
from playwright.sync_api import expect, sync_playwright
from servers import free_port, program, started

from foveate import Budget, FoveateError

LABEL = "<img src=x onerror=\"document.title='hacked'\">"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextmanager
def watched(**outputs):
    with visiting(LABEL, live=True, view="127.0.0.1:0", **outputs) as loop:
        (thread := threading.Thread(target=list, args=[loop])).start()
        try:
            yield loop
        finally:
            loop.stop()
            thread.join()


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        expect.set_options(timeout=30_000)
        yield browser.new_page()


def test_the_page_shows_the_scene_and_sets_a_budget(page):
    asked, faults = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    with watched(token="open sesame") as loop:
        page.goto(f"{loop.view}/?token=open sesame")
        expect(page.locator("#state")).to_have_text(LABEL)
        corner = "video.getContext('2d').getImageData(60, 60, 1, 1).data"
        assert page.evaluate(f"[...{corner}]")[:3] == pytest.approx([255, 0, 0], abs=12)
        expect(page.locator("#events b").first).to_have_text(LABEL)
        expect(page.locator("#events img").first).to_have_js_property("naturalWidth", 53)
        page.fill("[name=power]", "lots")
        page.click("button")
        expect(page.locator("#reply")).to_contain_text("Cannot read 'lots'")
        page.fill("[name=power]", "50 w")
        page.click("button")
        expect(page.locator("#power-now")).to_contain_text("of 50 W")
        assert loop.budget == Budget(power_w=50) and "token" not in page.url
    expect(page.locator("#camera")).to_have_text("no connection")
    assert page.title() == "foveate" and not faults
    assert all(url.startswith(loop.view) for url in asked)


def test_another_site_can_neither_set_a_budget_nor_load_the_video(page):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    attempts = """async (view) => {
        const body = '{"power": "1W"}', json = {"Content-Type": "application/json"};
        for (const options of [{mode: "no-cors"}, {headers: json}])
            await fetch(view + "/budget", {method: "POST", body, ...options}).catch(() => 0);
        const picture = Object.assign(new Image(), {src: view + "/frame"});
        return picture.decode().then(() => "seen", () => "refused");
    }"""
    with watched() as loop, ThreadingHTTPServer(("127.0.0.1", 0), Blank) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"{loop.view}/?token={loop.view_token}")  # so that the browser has its cookie
        page.goto(f"http://localhost:{site.server_port}/")
        assert page.evaluate(attempts, loop.view) == "refused" and loop.budget == Budget()
        site.shutdown()


@pytest.mark.parametrize(
    ("token", "headers", "status"),
    [
        (None, {}, 401),
        (None, {"Authorization": "Bearer "}, 401),
        ("open sesame", {"Authorization": "Bearer open sesame", "Origin": "http://a.example"}, 403),
        ("open sesame", {}, 401),
        ("open sesame", {"Authorization": "Bearer open sesami"}, 401),
        ("open sesame", {"Authorization": "Bearer open sesame", "Host": "pole.example"}, 200),
    ],
)
def test_who_may_ask(token, headers, status):
    with watched(token=token) as loop:
        connection = http.client.HTTPConnection(loop.view.removeprefix("http://"))
        connection.request("GET", "/state", headers=headers)
        assert connection.getresponse().status == status


def test_a_short_token_is_refused():
    with pytest.raises(FoveateError, match="needs a token of 8"):
        visiting("wren", view="0", token="short")


def test_the_view_makes_a_token_that_outlasts_a_restart(cli, bundle, photos, tmp_path):
    command = sys.executable, "-m", "foveate", "run", bundle, photos, "--loop", "--view"
    command += f"--view-address={free_port()}", f"--state-dir={tmp_path}"
    links = []
    for _ in range(2):
        with started(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
            links.append(next(line for line in run.stderr if "Live view" in line).split()[-1])
            run.stdout.readline()
            links.append(cli("view").stdout.strip())
            assert urlopen(links[-1]).status == 200
            assert links[-1].partition("?token=")[2] not in cli("status", "--json").stdout
    assert len(set(links)) == 1 and not (tmp_path / "view-token").stat().st_mode & 0o077
