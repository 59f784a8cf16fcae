"""Whatever goes wrong in a deploy, the old release or the new one runs.

FOVEATE_FAULT_ROUNDS repeats every fault, each time at another moment.
"""

import contextlib
import io
import os
import random
import signal
import subprocess
import time

import psutil
import pytest
from fleet import Fleet, variant
from servers import started, until

from foveate import FoveateError
from foveate.edge.runtime.bundle import open_bundle
from foveate.firmware_scripts import remote
from foveate.firmware_scripts.board import installer, processes
from foveate.firmware_scripts.kit import Kit, Shipment
from foveate.firmware_scripts.ssh import Host

ROUNDS = range(int(os.environ.get("FOVEATE_FAULT_ROUNDS", 1)))
STAGES = {"Receiving": 0.01, "Installing": 0.01, "Checking": 0.4, "Switching": 1.6, "Tidying": 0.01}


@pytest.fixture(scope="module")
def board(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("faults")
    with Fleet(folder) as fleet:
        board = fleet.add("pole", "~/disk")
        disk = board.layout.prefix
        disk.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=1g", "none", disk]
        board.has_own_disk = subprocess.run(mount, capture_output=True).returncode == 0
        done = board.deploy(variant(folder, "first"), f"--source={photos}")
        assert done.returncode == 0, done.stdout
        yield board
    if board.has_own_disk:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def new(tmp_path):
    return variant(tmp_path, tmp_path.name)


def kill(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def settled(board):
    """What runs once nothing is at work any more. It must be the release on record."""

    def is_free():
        with contextlib.suppress(FoveateError), installer.alone(board.layout):
            return True

    def on_record():
        running = board.serving()
        return running == board.layout.described(board.layout.current())["model"] and running

    until(is_free)
    return until(on_record)


def victims(board, deploying):
    session = psutil.Process(board.sshd.pid).children(recursive=True)
    ours = processes.keepers(board.layout), processes.loops(board.layout)
    others = [p for p in session if p.pid not in ours[0] + ours[1]]
    with contextlib.suppress(psutil.Error):
        return {
            "workstation": [
                deploying.pid,
                *(p.pid for p in psutil.Process(deploying.pid).children()),
            ],
            "sshd": [p.pid for p in others if p.name().startswith("sshd")],
            "installer": [p.pid for p in others],
            "keeper": ours[0],
            "loops": ours[1],
        }
    return victims(board, deploying)


@pytest.mark.parametrize("round", ROUNDS)
@pytest.mark.parametrize(
    ("victim", "stage"),
    [(victim, stage) for victim in ("workstation", "installer") for stage in STAGES]
    + [("sshd", "Checking"), *((victim, "Switching") for victim in ("sshd", "keeper", "loops"))],
)
def test_a_kill(board, new, victim, stage, round):
    old, command = settled(board), board.command("deploy", new, "pole", "--no-service")
    with started(*command, stderr=subprocess.PIPE, text=True) as deploying:
        assert any(stage in line for line in deploying.stderr)
        time.sleep(random.Random(f"{victim}{stage}{round}").uniform(0, STAGES[stage]))
        kill(victims(board, deploying)[victim])
        deploying.wait(120)
    assert settled(board) in (old, new.name)


@pytest.mark.parametrize("round", ROUNDS)
def test_a_power_cut_during_a_trial_comes_back_as_the_old_release(board, new, round):
    old = settled(board)
    command = board.command("deploy", new, "pole", "--no-service", "--source=/dev/video99")
    with started(*command, stderr=subprocess.PIPE, text=True) as deploying:
        assert any("Switching" in line for line in deploying.stderr)
        time.sleep(random.Random(round).uniform(0, 2))
        found = victims(board, deploying)
        kill(found["installer"] + found["keeper"] + found["loops"])
    until(lambda: not processes.keepers(board.layout))
    installer._ensure_keeper(board.layout)  # as systemd would
    assert settled(board) == old


@pytest.mark.parametrize("round", ROUNDS)
def test_the_board_rolls_itself_back_when_ssh_has_died(board, new, round):
    old, flags = settled(board), ("--no-service", "--source=/dev/video99", "--health-timeout=2s")
    with started(
        *board.command("deploy", new, "pole", *flags), stderr=subprocess.PIPE
    ) as deploying:
        assert any(b"Switching" in line for line in deploying.stderr)
        time.sleep(0.2 + round / 2)
        found = victims(board, deploying)
        kill(found["workstation"] + found["installer"])
    assert settled(board) == old and "no fresh frames" in board.layout.log.read_text()


def test_a_model_that_fails_its_check_never_interrupts_the_old_one(board, tmp_path):
    old, pids = settled(board), processes.loops(board.layout)
    done = board.deploy(variant(tmp_path, "bad", wrong=True))
    assert done.returncode == 1 and "gives the wrong logits" in done.stderr
    assert (settled(board), processes.loops(board.layout)) == (old, pids)


@pytest.mark.parametrize("round", ROUNDS)
@pytest.mark.parametrize("fault", ["flipped", "cut"])
def test_a_corrupt_upload(board, new, fault, round):
    old, host = settled(board), Host("pole", board.flags[1], board.flags[3])
    Kit(Shipment("new", open_bundle(new)), remote.probe(host)).write(kit := io.BytesIO())
    content = bytearray(kit.getvalue())
    place = content.rindex(b'"labels"') + 500 * round
    content[place:] = b"" if fault == "cut" else bytes([content[place] ^ 1]) + content[place + 1 :]
    with pytest.raises(FoveateError, match="damaged"):
        host.run("install", feed=lambda stream: stream.write(content))
    assert settled(board) == old


@pytest.mark.parametrize("round", ROUNDS)
@pytest.mark.parametrize("stage", ["", "Checking", "Switching"])
def test_a_full_disk(board, new, stage, round):
    if not board.has_own_disk:
        pytest.skip("needs the right to mount a small disk")
    old, filler = settled(board), board.layout / "site/filler"

    def fill():
        with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**22))

    try:
        if not stage:
            fill()
            assert "0 MB free" in board.deploy(new).stdout
        with started(
            *board.command("deploy", new, "pole", "--no-service"), stderr=subprocess.PIPE
        ) as deploying:
            if stage:
                assert any(stage.encode() in line for line in deploying.stderr)
                fill()
            assert deploying.wait(120) == 1
        kill(processes.loops(board.layout))  # it even restarts on a full disk
        assert settled(board) == old
    finally:
        filler.unlink()


def test_a_deploy_works_after_all_that(board, new):
    assert board.deploy(new).returncode == 0 and settled(board) == new.name
    assert not [path for path in board.layout.prefix.glob("[or]*/.*")]
