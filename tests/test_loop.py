import itertools
import json
import signal
import stat
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from boards import NANO_RAILS, orin_nano, write
from fakes import RedSpotter

from foveate import Budget
from foveate.edge.camera import Camera
from foveate.edge.control import channel, sockets
from foveate.edge.loop import Loop
from foveate.edge.sources.opening import open_source

FIELDS = {"frame", "time", "label", "class_index", "confidence", "fixations", "stop_reason", "tau"}


def results(photos, budget, count=10, seconds=0.0, tau=None, **options):
    source = open_source(str(photos), None, True, True)
    camera = Camera(RedSpotter(seconds=seconds).recognizer(), source, tau=tau, reuse=False)
    with Loop([camera], budget, **options) as loop:
        return list(itertools.islice(loop, count))


def test_spare_budget_buys_accuracy_but_never_passes_a_given_tau(photos):
    assert {r.tau for r in results(photos, Budget())} == {0.5}
    assert {r.tau for r in results(photos, Budget(latency_ms=5000))} == {1}
    assert {r.tau for r in results(photos, Budget(latency_ms=5000), tau=0.3)} == {0.3}


@pytest.mark.parametrize(
    ("budget", "reason", "ruling"),
    [
        (Budget(latency_ms=0.001), "budget", "latency"),
        (Budget(deadline_ms=10), "deadline", "deadline"),
    ],
)
def test_a_forced_stop_is_never_presented_as_a_confident_one(photos, budget, reason, ruling):
    found = results(photos, budget, seconds=0.02)
    assert {(r.stop_reason, r.ruling, len(r.fixations)) for r in found} == {(reason, ruling, 0)}


def test_power_is_measured_until_the_sensor_fails(photos, tmp_path, monkeypatch):
    write(tmp_path, orin_nano(watts=6, celsius=50))
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    source = open_source(str(photos), 50, True, False)
    with Loop([Camera(RedSpotter().recognizer(), source)], Budget(), duration_s=30) as loop:
        stream = iter(loop)
        measured = next(r for r in stream if r.power_source == "measured" and r.temperature_c)
        assert (measured.power_w, measured.temperature_c, loop.status().max_temp_c) == (6, 50, 94)
        (tmp_path / NANO_RAILS / "curr1_input").unlink()
        assert next(r for r in stream if r.power_source == "estimated").power_w > 4
        assert loop.status().sensor_failed


@contextmanager
def running(*arguments):
    command = [sys.executable, "-m", "foveate", "run", *map(str, arguments), "--jsonl", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process, (json.loads(line) for line in process.stdout)
        finally:
            process.send_signal(signal.SIGTERM)
            _, errors = process.communicate(timeout=30)
    assert process.returncode == 0, errors


def test_a_budget_set_live_moves_tau_and_survives_a_restart(cli, bundle, photos, tmp_path):
    arguments = bundle, photos, "--loop", "--tau=1", "--no-reuse", "--state-dir", tmp_path
    with running(*arguments, "--power=900W", "--duration=60s") as (process, lines):
        first = next(lines)
        assert first.keys() >= FIELDS | {"latency_ms", "power_w", "power_source"}
        assert (first["tau"], first["stop_reason"], first["power_source"]) == (
            1,
            "last_step",
            "estimated",
        )
        assert abs(first["time"] - time.time()) < 60
        socket = sockets.socket_folder() / f"{process.pid}.sock"
        assert stat.S_IMODE(socket.stat().st_mode) == 0o660
        done = cli("budget", "set", "--latency", "0.01ms")
        assert done.stdout == "Budget: power 900 W, latency 0.01 ms\n"
        assert "latency budget is impossible" in done.stderr
        assert next(line for line in lines if line["tau"] < 1 and not line["fixations"])
        status = json.loads(cli("status", "--json").stdout)
        assert status["ruling"] == "latency" and status["impossible"]["latency"] > 0.01
        assert "latency rules" in (text := cli("status").stdout) and "cpu: glance " in text
    assert not socket.exists()
    with running(*arguments, "--power=800W") as (_, lines):
        assert next(lines)["budget"] == {"power_w": 800, "latency_ms": 0.01}
        assert cli("budget", "clear", "--latency").stdout == "Budget: power 800 W\n"
        assert cli("budget", "clear").stdout == cli("budget", "show").stdout == "Budget: none\n"
    with running(*arguments, "--power=800W", "--max-temp=70C") as (_, lines):
        assert next(lines)["budget"] == {"power_w": 800, "max_temp_c": 70}
        assert "power: --power; max-temp: --max-temp" in cli("status").stdout


def test_two_loops_are_told_apart_and_bad_requests_harm_neither(cli, bundle, photos):
    with (
        running(bundle, photos, "--loop") as (one, first),
        running(bundle, photos, "--loop") as (_, second),
    ):
        next(first), next(second)
        assert "Several loops" in cli("budget", "show").stderr
        for changes in ({"power_w": -1}, {"volts": 3}, {"power_w": "many"}):
            with pytest.raises(channel.FoveateError):
                channel.ask(changes, one.pid)
        assert channel.ask({"power_w": 9}, one.pid)[0].budget == Budget(power_w=9)


def test_a_log_is_appended_to_and_can_be_plotted(cli, bundle, photos, tmp_path):
    log = tmp_path / "logs" / "run.jsonl"
    for _ in range(2):
        done = cli("run", bundle, photos / "TEST", "--every-frame", "--latency=99", "--jsonl", log)
        assert (done.returncode, done.stdout) == (0, "")
    assert [json.loads(line)["frame"] for line in log.read_text().splitlines()] == [*range(18)] * 2
    pytest.importorskip("matplotlib")
    assert "line 1" in cli("plot", __file__, "--out", tmp_path / "run.png").stderr
    log.write_bytes(log.read_bytes()[:-20])
    assert cli("plot", log, "--out", tmp_path / "run.png").returncode == 0
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_duration_ends_the_run_even_between_frames(cli, bundle, photos):
    done = cli("run", bundle, photos, "--fps=0.0001", "--duration=1s")
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "frame 0")


def test_an_estimate_never_promises_less_than_its_idle_floor(photos):
    source = open_source(str(photos), 50, True, False)
    with Loop(
        [Camera(RedSpotter(seconds=0.01).recognizer(), source, reuse=False)], Budget(2)
    ) as loop:
        for _ in itertools.islice(loop, 4):
            assert loop.status().impossible["power"] >= 3
