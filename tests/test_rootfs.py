"""Whole Debian systems from `make-rootfs`. They need root.

FOVEATE_ARM64 names one that runs under qemu-user, and FOVEATE_AMD64 one that systemd-nspawn boots.
"""

import contextlib
import json
import os
import pty
import shutil
import subprocess

import pytest
from boards import write
from fleet import TINY, Fleet, variant
from servers import free_port, program, started, until


@pytest.fixture
def image(request, tmp_path, photos):
    """A throwaway layer over the root filesystem."""
    if not (lower := os.environ.get(request.param)):
        pytest.skip(f"{request.param} is not set")
    root, upper, work = folders = [tmp_path / name for name in ("rootfs", "upper", "work")]
    for folder in folders:
        folder.mkdir()
    layers = f"lowerdir={lower},upperdir={upper},workdir={work}"
    subprocess.run(["mount", "-t", "overlay", "-o", layers, "none", root], check=True)
    shutil.copytree(photos / "TEST", root / "srv/photos")
    yield root
    subprocess.run(["umount", "--lazy", "--recursive", root], check=True)


def inside(root, *command):
    done = subprocess.run(["chroot", root, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("image", ["FOVEATE_ARM64"], indirect=True)
def test_a_flashed_arm_system_classifies_beside_apts_numpy_and_opencv(
    image, cli, checkpoint, photos
):
    write(image, {"etc/rpi-issue": "Raspberry Pi reference"})
    bundle = image.parent / "pi.bundle"
    cli("quantize", checkpoint, "--target=pi", "--max-drop=20", "--data", photos, "--out", bundle)
    assert "rpi-imager" in cli("flash", bundle, "--rootfs", image, "--source=/srv/photos").stdout
    subprocess.run(["mount", "-t", "proc", "none", image / "proc"], check=True)
    installer, ours = ("/usr/bin/python3", "/opt/foveate/board.pyz"), "/opt/foveate/bin/foveate"
    (image / "etc/systemd/system/foveate.service").unlink()  # nothing boots under qemu-user
    try:
        inside(image, *installer, "install", "/opt/foveate", "/opt/foveate/first-boot.tar")
        (deployed,) = image.glob("opt/foveate/releases/*/bundle")
        lines = inside(
            image, ours, "classify", f"/{deployed.relative_to(image)}", "/srv/photos", "--json"
        )
        results = list(map(json.loads, lines.splitlines()))
        assert len(results) == 18 and all(r["label"] == r["path"].split("/")[-2] for r in results)
        until(lambda: json.loads(inside(image, ours, "status", "--json"))["frames"])
        findings = inside(image, ours, "doctor")
        assert all(
            word in findings for word in ("aarch64", "numpy 1.24", "OpenCV 4.6", "ok   int8")
        )
    finally:
        inside(image, *installer, "uninstall", "/opt/foveate", "purge")


@contextlib.contextmanager
def booted(image, fleet):
    """With a user `pi`, whose sudo wants a password. Gives a way to run commands as that user."""
    port = free_port()
    inside(image, "useradd", "--create-home", "--uid=1000", "--groups=sudo,video", "pi")
    subprocess.run(["chroot", image, "chpasswd"], input=b"pi:raspberry", check=True)
    settings = f"ListenAddress 127.0.0.1:{port}\nHostKey /etc/key\nAuthorizedKeysFile /etc/key.pub"
    write(image, {"etc/ssh/sshd_config": settings, "etc/key.pub": fleet.public_key})
    shutil.copy(fleet.key, image / "etc/key")
    fleet.name("pole", port, "pi")
    flags = "--boot", "--register=no", "--keep-unit", "--console=passive", f"--directory={image}"
    with started(program("systemd-nspawn"), *flags, port=port) as machine:
        try:
            yield (
                lambda line: (
                    subprocess.run(
                        ["ssh", "-F", fleet.config, "pole", line], capture_output=True, text=True
                    ).stdout
                )
            )
        finally:
            machine.terminate()
            machine.wait(120)


def in_a_terminal(*arguments):
    """Types the password when it is asked for."""
    pid, terminal = pty.fork()
    if not pid:
        os.execvp("foveate", ["foveate", *map(str, arguments)])
    shown = b""
    with contextlib.suppress(OSError):
        while True:
            shown += (piece := os.read(terminal, 999))
            if b"sudo password on pole" in piece:
                os.write(terminal, b"raspberry\n")
    assert os.waitpid(pid, 0)[1] == 0 and b"raspberry" not in shown, shown


@pytest.mark.parametrize("image", ["FOVEATE_AMD64"], indirect=True)
def test_the_service_under_systemd(image, cli, tmp_path):
    with Fleet(tmp_path) as fleet, booted(image, fleet) as run:
        flags = "pole", "--ssh-config", fleet.config
        assert (
            "sudo wants a password" in cli("deploy", TINY, *flags, stdin=subprocess.DEVNULL).stdout
        )
        in_a_terminal("deploy", TINY, *flags, "--source=/srv/photos")
        assert run("foveate budget set --power 50W") == "Budget: power 50 W\n"
        updated = cli("deploy", variant(tmp_path, "second"), *flags, stdin=subprocess.DEVNULL)
        assert "running" in updated.stdout, updated.stdout
        keeper = run("systemctl show --property=MainPID --value foveate").strip()
        assert run(f"stat -c %U /proc/{keeper}") == "foveate\n"
        run(f"echo raspberry | sudo -S kill -KILL {keeper}")
        until(lambda: run("systemctl show --property=NRestarts --value foveate") == "1\n")
        assert "power 50 W" in until(
            lambda: "second" in (status := run("foveate status")) and status
        )
        assert "Trying release" in run("echo raspberry | sudo -S journalctl -u foveate")
        in_a_terminal("uninstall", *flags, "--purge")
        assert run("systemctl is-active foveate; ls /opt") == "inactive\n"


@pytest.mark.parametrize("image", ["FOVEATE_AMD64"], indirect=True)
def test_a_flashed_system_finishes_on_its_first_boot(image, cli, tmp_path):
    assert cli("flash", TINY, "--rootfs", image, "--source=/srv/photos").returncode == 0
    with Fleet(tmp_path) as fleet, booted(image, fleet) as run:
        until(lambda: not (image / "opt/foveate/first-boot.tar").exists(), 120)
        until(lambda: json.loads(run("foveate status --json") or "{}").get("frames"))
        done = cli("deploy", TINY, "pole", "--ssh-config", fleet.config, stdin=subprocess.DEVNULL)
        assert "unchanged" in done.stdout
