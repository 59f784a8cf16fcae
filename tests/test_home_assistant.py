"""Discovery against a real Home Assistant. FOVEATE_HOME_ASSISTANT is the Python that has it."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from boards import orin_nano, write
from fakes import fence_camera, in_background, with_outputs
from servers import free_port, mosquitto, require, started, until

from foveate import Budget

LABEL = "{{ 7 * 7 }} Grünfink"


@pytest.fixture
def home(tmp_path):
    require(python := os.environ.get("FOVEATE_HOME_ASSISTANT"), "Home Assistant")
    port, script = free_port(), Path(__file__).parent / "devices/home_assistant.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None, "text": True}
    with mosquitto(tmp_path, port), started(python, "-I", script, tmp_path, port, **pipes) as core:

        def ask(*call):
            print(json.dumps(call), file=core.stdin, flush=True)
            return json.loads(core.stdout.readline())

        def entity(ending):
            found = (one | {"id": name} for name, one in ask().items() if name.endswith(ending))
            return next(found, {"state": None})

        assert ask() == {}
        yield f"127.0.0.1:{port}", ask, entity


def test_cameras_and_board_appear_and_the_budget_can_be_set(home, tmp_path, monkeypatch, capfd):
    def running(names, **more):
        cameras = [fence_camera(LABEL, live=True, name=name) for name in names]
        return in_background(with_outputs(cameras, mqtt=broker, home_assistant=True, **more))

    def shows(ending, state):
        return until(lambda: (found := entity(ending))["state"] == state and found)

    broker, ask, entity = home
    write(tmp_path / "root", orin_nano(watts=6, celsius=51))
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path / "root"))
    with running(["Front door", "yard"], mqtt_commands=True) as loop:
        assert shows("front_door_last_visitor", LABEL)["camera"] == "Front door"
        for state in ("on", "off"):
            shows("yard_occupancy", state)
        assert entity("yard_picture")["content"] == "ffd8"
        shows("_temperature", "51.0")
        until(lambda: float(entity("_power")["state"]) == pytest.approx(6, abs=0.1))
        (number,) = (name for name in ask() if name.startswith("number."))
        ask("number", "set_value", {"entity_id": number, "value": 7.5})
        shows(number, "7.5")
        assert loop.budget == Budget(7.5)
        ask("button", "press", {"entity_id": entity("lift_power_budget")["id"]})
        shows(number, "unknown")
        assert loop.budget == Budget()
    shows("yard_occupancy", "unavailable")
    with running(["gate", "yard"]):
        shows("gate_occupancy", "off")
        until(lambda: not any("front_door" in name or "number." in name for name in ask()))
        assert len(ask()) == 2 * 3 + 3
    assert not [line for line in capfd.readouterr().err.splitlines() if "mqtt" in line.lower()]
