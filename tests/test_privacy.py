"""Nothing leaves the machine unasked, and a password goes only to its own host."""

import os
import re
import subprocess
import sys

import pytest
from servers import free_port, program

from foveate import FoveateError
from foveate.edge import secrets
from foveate.edge.outputs.urls import parse_url


def test_a_run_connects_only_where_it_was_told_to_and_leaves_no_id(bundle, photos, tmp_path):
    (home := tmp_path / "home").mkdir()
    told = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    told |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    told.pop("CI", None)  # which libraries take as a reason to keep quiet
    watch = program("strace"), "-f", "--seccomp-bpf", "-e", "trace=%network"
    flags = "--loop", "--duration=6s", "--view", "--view-address=0", f"--video={tmp_path}/a.mp4"
    flags += (f"--mqtt=127.0.0.1:{(broker := free_port())}",)
    command = sys.executable, "-m", "foveate", "run", bundle, photos, *flags
    subprocess.run([*watch, "-o", tmp_path / "calls", *command], env=told, check=True)
    calls = (tmp_path / "calls").read_text()
    reached, own = (
        set(re.findall(rf"{call}.*sin6?_port=htons\((\d+)\)", calls))
        for call in (r"(?:connect|send)", "getsockname")  # paho wakes itself through a port
    )
    assert reached - own == {str(broker)} and not list(home.iterdir())


def test_the_model_hubs_client_sends_no_telemetry():
    pytest.importorskip("huggingface_hub")
    code = "import foveate, huggingface_hub.constants as hub; print(hub.HF_HUB_DISABLE_TELEMETRY)"
    told = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=told) == b"True\n"


def test_secrets(monkeypatch):
    monkeypatch.setenv("WORD", "p@ss/word")
    assert secrets.expand("rtsp://me:${WORD}@cam/a") == "rtsp://me:p%40ss%2Fword@cam/a"
    assert secrets.hide("p@ss/word, http://you:a/b@c@host/x") == "***, http://you:***@host/x"
    assert secrets.without_secrets('rtspsrc user-pw="a b" ! x') == "rtspsrc user-pw=*** ! x"
    assert secrets.without_secrets("rtsp://me@home:my word@cam") == "rtsp://me@home:***@cam"
    with pytest.raises(FoveateError, match="UNSET is not set"):
        secrets.expand("${UNSET}")


@pytest.mark.parametrize("word", ["a#b", "a/b", "a?b", "12#", "p@ss#1", "100%", "a b:c", "é[x]"])
def test_a_typed_password_never_names_the_host(word):
    url = parse_url(f"mqtt://me:{word}@broker:1884/a", ("mqtt",), "")
    assert (url.host, url.port, url.login, url.path) == ("broker", 1884, ("me", word), "/a")


@pytest.mark.parametrize("rest", ["me:12/ab@cam", "me:a@b.org/c@cam", "cam:80/a?to=me@home.org"])
def test_an_address_with_two_readings_is_refused(rest):
    with pytest.raises(FoveateError, match="host is unclear"):
        parse_url(f"http://{rest}", ("http",), "")


@pytest.mark.parametrize("url", ["http://me:a%2Fb@cam/x?y=1", "http://cam/x?to=me@home.org"])
def test_a_clear_address_stays_as_it_is(url):
    assert secrets.with_escaped_login(url) == url
