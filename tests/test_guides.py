"""Runs the guides' own blocks, with a video for the camera and loopback servers for the boards."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import offline
import pytest
import reviewer
from boards import write
from fleet import Fleet, variant
from servers import free_port, mosquitto, program
from synthetic import coloured_frame, write_colours, write_video

GUIDES = Path(__file__).parents[1] / "docs" / "guides"


@pytest.fixture
def follow(tmp_path):
    """Gives the output of each block in turn. `swaps` replace what only a real site has."""
    ours = shlex.join([sys.executable, offline.__file__])
    tools = {
        "foveate": f'case $1 in train) exec {ours} "$@" --epochs=2 {shlex.join(offline.FLAGS)};;\n'
        f'distill|quantize|sort) exec {ours} "$@";;\n'
        f'review) exec {shlex.join([sys.executable, reviewer.__file__])} {ours} "$@";;\n'
        'deploy) set -- "$@" --no-service;; esac\n'
        f'exec {shlex.quote(sys.executable)} -m foveate "$@"',
        "ssh": f'exec {program("ssh")} -F "{tmp_path}/ssh config" "$@"',
    }
    for name, text in tools.items():
        write(tmp_path, {f"bin/{name}": f"#!/bin/sh\n{text}"})
        (tmp_path / "bin" / name).chmod(0o755)
    told = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}

    def follow(guide, swaps):
        text = (GUIDES / guide).read_text()
        for old, new in swaps.items():
            text = text.replace(old, str(new))
        for kind, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
            if kind == "toml":
                (tmp_path / re.search(r"`(\w+\.toml)`", text)[1]).write_text(block)
            elif kind != "text":
                command = [sys.executable, "-c"] if kind == "python" else ["sh", "-ec"]
                options = {"cwd": tmp_path, "env": told, "timeout": 300, "text": True}
                done = subprocess.run([*command, block], capture_output=True, **options)
                assert done.returncode == 0, done.stdout + done.stderr
                yield done.stdout

    return follow


@pytest.fixture
def camera(tmp_path):
    """Two seconds with a green visitor, then three of darkness."""
    rng = np.random.default_rng(0)
    dark = [np.zeros((120, 160, 3), np.uint8)]
    frames = dark * 5 + [coloured_frame("Grünfink", rng) for _ in range(20)] + dark * 25
    return write_video(tmp_path / "camera.avi", frames, fps=10)


def test_the_bird_feeder(follow, camera, tmp_path):
    program("mosquitto_sub")
    write_colours(tmp_path / "card", 14)
    with Fleet(tmp_path) as fleet, mosquitto(tmp_path, port := free_port()):
        board = fleet.add("feeder", "~/.local/share/foveate")
        write(board.root, {"proc/device-tree/compatible": "brcm,bcm2712\0"})
        swaps = {
            "pi@": "",
            '"csi://0"': f'"{camera}"\nloop = true',
            "broker.local": f"127.0.0.1:{port}",
        }
        swaps["view = true"] = 'view = true\nview-address = "0"'
        steps = follow("bird-feeder.md", swaps)
        running = next(steps)
        assert (
            "power 5 W" in running and json.loads(running.splitlines()[-1])["label"] == "greenfinch"
        )
        next(steps)
        assert [folder.name for folder in (tmp_path / "photos").iterdir()] == ["greenfinch"]
        assert "blue tit" in next(steps) and len(list(tmp_path.glob("photos/robin/*"))) == 14
        first = next(steps)
        (tmp_path / "photos/robin" / min(os.listdir(tmp_path / "photos/robin"))).unlink()  # noqa: PTH208
        again = next(steps)
        assert "the old one" in again and "the old one" not in first
        whole, update = (float(re.search(r"after ([\d.]+) MB", out)[1]) for out in (first, again))
        assert update < whole / 3
        counted = next(steps)
        assert "greenfinch" in counted and counted.endswith("Budget: power 4 W\n")


def test_the_sorting_line(follow, camera, photos, tmp_path):
    shutil.copytree(photos, tmp_path / "items")
    *_, gates = follow("sorting-line.md", {"/dev/video0": camera})
    assert gates == "open the gate for Grünfink\n"
    (item,) = (tmp_path / "items.jsonl").read_text().splitlines()
    assert json.loads(item)["label"] == "Grünfink" and (tmp_path / "line.png").is_file()


def test_the_fleet_update(follow, camera, tmp_path):
    old, _ = variant(tmp_path, "birds.bundle"), variant(tmp_path, "birds-2.bundle")
    with Fleet(tmp_path) as fleet:
        boards = [fleet.add(host, "~/.local/share/foveate") for host in ("north", "south", "gate")]
        hosts = "north", "south", "gate"
        assert (
            boards[0].cli("deploy", old, *hosts, "--no-service", f"--source={camera}").returncode
            == 0
        )
        config = boards[2].layout / "site/foveate.toml"
        config.write_text('source = "/dev/video99"')
        steps = follow("fleet-update.md", {})
        assert sorted(line[:11] for line in next(steps).splitlines()) == [
            *("gate: FAILE", "north: runn", "not all", "south: runn")
        ]
        assert "FAIL camera" in next(steps)
        config.write_text(f'source = "{camera}"\nloop = true')
        assert next(steps).count("unchanged") == 2 and boards[2].serving() == "birds-2.bundle"
        next(steps)
        assert [board.serving() for board in boards] == ["birds.bundle"] * 3
