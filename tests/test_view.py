import http.client
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from fakes import in_background, visiting
from servers import free_port, program, started, until

from foveate import Budget, FoveateError


def watched(**outputs):
    return in_background(visiting("wren", live=True, view="127.0.0.1:0", **outputs))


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


def test_a_handlers_fault_is_answered_and_logged_once(warnings):
    with watched(token="open-sesame") as loop:
        loop.status = lambda: 1 / 0
        for _ in range(2):
            with pytest.raises(HTTPError, match="500"):
                urlopen(f"{loop.view}/state?token=open-sesame")
    assert warnings.text.count("ZeroDivisionError") == 1 and "sesame" not in warnings.text


FROM_AFAR = """
import sys, urllib.error, urllib.request
for address in sys.argv[1:]:
    try:
        print(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).status)
    except urllib.error.URLError as error:
        print(getattr(error, "code", "refused"))
"""


def test_another_machine_reaches_only_a_view_that_listens_for_it(bundle, photos):
    """Two network namespaces with a cable between them, and no way out."""
    may_unshare = subprocess.run([program("unshare"), "--net", "true"], capture_output=True)
    if may_unshare.returncode:
        pytest.skip("needs the right to make a network namespace")
    apart, ours = ("unshare", "--net", "sleep", "600"), Path("/proc/self/ns/net").readlink()
    with started(*apart) as board, started(*apart) as phone:
        until(
            lambda: ours not in (Path(f"/proc/{p.pid}/ns/net").readlink() for p in (board, phone))
        )
        on_board, on_phone = (["nsenter", f"--net=/proc/{p.pid}/ns/net"] for p in (board, phone))
        cable = f"link add cable type veth peer name cable netns {phone.pid}"
        if subprocess.run([*on_board, program("ip"), *cable.split()]).returncode:
            pytest.skip("needs a kernel with veth")
        for there, address in ((on_board, "10.9.0.1"), (on_phone, "10.9.0.2")):
            steps = f"address add {address}/24 dev cable\nlink set cable up\nlink set lo up"
            subprocess.run([*there, program("ip"), "-batch", "-"], input=steps.encode(), check=True)
        run = *on_board, sys.executable, "-m", "foveate", "run", bundle, photos, "--loop", "--view"

        def answers(*flags):
            with started(*run, *flags, stderr=subprocess.PIPE, text=True) as loop:
                token = next(line for line in loop.stderr if "Live view" in line).split("=")[1]
                paths = "", "state", "picture?number=1", "metrics", f"state?token={token.strip()}"
                asked = (f"http://10.9.0.1:8471/{path}" for path in paths)
                command = *on_phone, sys.executable, "-c", FROM_AFAR, *asked
                return subprocess.check_output(command, text=True).split()

        assert answers() == ["refused"] * 5
        assert answers("--view-address=0.0.0.0:8471") == ["401"] * 4 + ["200"]
        bare = subprocess.run([*run, "--metrics=10.9.0.1:9000"], capture_output=True, text=True)
        assert bare.returncode == 1 and "needs a token" in bare.stderr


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
