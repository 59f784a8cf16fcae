import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
import zipfile
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import msgspec
import psutil
import pytest
from boards import orin_nano, write
from fleet import TINY, Fleet, variant
from packaging.requirements import Requirement
from playwright.sync_api import expect
from scenes import RED, shot
from servers import free_port, program, started, system_has
from synthetic import write_video

from foveate import FoveateError, firmware_scripts
from foveate.firmware_scripts import archives, wheels
from foveate.firmware_scripts.board import installer, processes, receiving, settings, unit
from foveate.firmware_scripts.board.layout import Layout
from foveate.firmware_scripts.facts import Facts

ROOT, RELEASED = Path(__file__).parents[1], "01c7303"


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as fleet:
        yield fleet


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_board_with_several_cameras(fleet, tmp_path):
    board, (first, own, second) = fleet.add("pole"), [variant(tmp_path, n) for n in "abc"]
    frames = [shot(n / 10, (RED, 10 * n - 60)) for n in range(70)]
    clip, config = write_video(tmp_path / "gate.avi", frames), tmp_path / "site.toml"
    top = 'loop = true\nwhole-frame = true\nmin-confidence = 0.01\nsmoothing = "0.1s"\ngap = "0.1s"'
    tables = (
        f'[cameras.gate]\nsource = "{clip}"\n[cameras.yard]\nsource = "{clip}"\nbundle = "{own}"'
    )
    config.write_text(f"{top}\n{tables}\n")
    assert "cameras: gate, yard" in succeeded(board.deploy(first, "--config", config))
    shutil.rmtree(own)
    succeeded(board.deploy(second))  # the config stays, with the bundle that it names
    status = json.loads(board.cli("status", "--host=pole", "--json").stdout)
    assert [camera["model"] for camera in status["cameras"]] == ["c (float)", "b (float)"]
    findings = succeeded(board.cli("doctor", "--host=pole"))
    assert "camera gate" in findings and "camera yard" in findings
    assert "[cameras] tables" in board.deploy(second, "--source=0").stdout

    dead = f'[cameras.shed]\nloop = false\nsource = "rtsp://127.0.0.1:{free_port()}/a"'
    config.write_text(f'{top}\n[cameras.gate]\nsource = "{clip}"\n{dead}\n')
    failed = board.deploy(second, "--config", config, "--health-timeout=3s")
    assert failed.returncode == 1 and "(shed: " in failed.stdout
    board.halt()  # which ends the visits under way
    flags = "--host=pole", "--json", "--camera=yard", "--save", tmp_path / "saved"
    visits = list(map(json.loads, succeeded(board.cli("visits", *flags)).splitlines()))
    assert {visit["camera"] for visit in visits} == {"yard"}
    assert len(list(tmp_path.glob("saved/*/*.jpg"))) == len(visits)
    assert "gate" in succeeded(board.cli("visits", "--host=pole", "--by=camera,day"))


def test_a_boards_life(fleet, photos, page, tmp_path, monkeypatch):
    board, (first, second, *later) = fleet.add("pole"), [variant(tmp_path, n) for n in "abcd"]
    site, source = board.layout / "site", f"--source={photos}/TEST"
    assert "Nothing is deployed" in succeeded(board.cli("doctor", "--host=pole"))
    assert "running after" in succeeded(board.deploy(first, source)) and board.serving() == "a"
    installed = {path.name for path in board.layout.prefix.glob("runtimes/*/lib/*/site-packages/*")}
    assert "onnxruntime" in installed and not installed & {"torch", "pip"}
    assert all((name in installed) != system_has(name) for name in ("numpy", "cv2"))

    pids = processes.loops(board.layout)
    assert "unchanged" in succeeded(board.deploy(first)) and processes.loops(board.layout) == pids

    assert (
        succeeded(board.cli("budget", "set", "--host=pole", "--power=50W"))
        == "Budget: power 50 W\n"
    )
    with (site / "foveate.toml").open("a") as config:
        config.write('latency = "1s"\n')
    assert "after 0.0 MB" in succeeded(board.deploy(second)) and board.serving() == "b"
    status = json.loads(board.cli("status", "--host=pole", "--json").stdout)
    assert status["budget"] == {"power_w": 50, "latency_ms": 1000}
    assert "power 50 W" in subprocess.check_output(
        [board.layout / "bin/foveate", "status"], text=True
    )

    with started(*board.command("view", "pole"), stdout=subprocess.PIPE) as tunnel:
        link = tunnel.stdout.readline().decode().strip()
        with pytest.raises(HTTPError, match="401"):
            urlopen(link.partition("?")[0])
        page.goto(link)
        expect(page.locator(".camera canvas")).to_have_js_property("width", 160)
        page.fill("[name=deadline]", "9s")
        page.keyboard.press("Enter")
        expect(page.locator("#reply")).to_have_text("Applied.")
    assert "deadline 9000 ms" in succeeded(board.cli("budget", "show", "--host=pole"))
    board.cli("budget", "clear", "--deadline", "--host=pole")
    findings = succeeded(board.cli("doctor", "--host=pole"))
    assert "passes its check on cpu" in findings and "the running loop gets" in findings

    monkeypatch.setenv("HOOK", "hunter22")
    hook = f'webhook = "http://a:${{HOOK}}@127.0.0.1:{free_port()}"\nloop = true\n'
    (tmp_path / "new.toml").write_text(hook + "rotate = 45")
    failed = board.deploy(later[0], source, "--config", tmp_path / "new.toml")
    assert failed.returncode == 1 and "rotation must be" in failed.stdout and board.serving() == "b"
    assert "latency" in (site / "foveate.toml").read_text()

    assert ", a" in succeeded(board.cli("rollback", "pole")) and board.serving() == "a"
    assert "no earlier release" in board.cli("rollback", "pole").stdout
    (tmp_path / "new.toml").write_text(hook)
    for bundle in (second, *later):
        succeeded(board.deploy(bundle, source, "--config", tmp_path / "new.toml"))
    assert len(list((board.layout / "releases").iterdir())) == 3
    assert not (site / "secrets.json").stat().st_mode & 0o007
    log = succeeded(board.cli("logs", "pole"))
    assert "The trial failed" in log and "hunter22" not in log and link.partition("=")[2] not in log

    succeeded(board.cli("uninstall", "pole"))
    assert not processes.loops(board.layout) and (site / "foveate.toml").exists()
    succeeded(board.cli("uninstall", "pole", "--purge"))
    assert not board.layout.prefix.exists()


def limits(board):
    return json.loads(board.cli("status", f"--host={board.host}", "--json").stdout)["budget"]


def test_a_release_is_the_model_and_its_config(fleet, photos, tmp_path):
    board, first, second = fleet.add("pole"), variant(tmp_path, "a"), variant(tmp_path, "b")
    manifest = second / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"10"', '"fox"'))

    def deploy(bundle, text):
        (tmp_path / "site.toml").write_text(f'source = "{photos}"\nloop = true\n{text}')
        return succeeded(board.deploy(bundle, "--config", tmp_path / "site.toml"))

    deploy(first, 'power = "70W"')
    succeeded(board.cli("budget", "clear", "--host=pole"))
    assert "unchanged" in deploy(first, 'power = "70W"') and limits(board) == {"power_w": 70}
    deploy(first, 'power = "80W"')
    with (board.layout / "site/foveate.toml").open("a") as config:
        config.write('\nlatency = "1s"')
    deploy(second, 'ignore = "fox"')
    for budget in ({"power_w": 80, "latency_ms": 1000}, {"power_w": 70}):
        succeeded(board.cli("rollback", "pole"))
        assert (board.serving(), limits(board)) == ("a", budget)
    assert "latency" in (board.layout / "site/foveate.before-rollback.toml").read_text()


def test_the_board_minds_its_own_loop_and_trusts_nothing_in_site(fleet, photos, tmp_path):
    board = fleet.add("pole")
    succeeded(board.deploy(TINY, f"--source={photos}"))
    layout, ours = board.layout, board.layout / "bin/foveate"
    bundle = layout.release(release := layout.current()) / "bundle"
    with started(ours, "run", bundle, photos, "--loop", stdout=subprocess.PIPE) as by_hand:
        by_hand.stdout.readline()
        succeeded(board.deploy(variant(tmp_path, "next")))
        assert by_hand.poll() is None and "next" in board.cli("status", "--host=pole").stdout

    url = f"rtsp://me:hunter22@127.0.0.1:{free_port()}/a"
    asking = board.command("doctor", "--host=pole", f"--source={url}")
    with started(*asking, stdout=subprocess.PIPE, text=True) as doctor:
        seen = set()
        while doctor.poll() is None:
            with contextlib.suppress(psutil.Error):
                seen |= {
                    " ".join(p.cmdline()) for p in psutil.Process(board.sshd.pid).children(True)
                }
            time.sleep(0.05)
        said = doctor.stdout.read()
    assert "me:***@127.0.0.1" in said and "refused" in said
    assert "doctor --json" in str(seen) and "hunter22" not in str(seen) + said

    write(layout / "site", {"own/release.json": json.dumps({"runtime": "../site/own"})})
    layout.record(["../site/own", release])
    assert layout.history() == [release]
    assert not Path(layout.environment()["XDG_CACHE_HOME"]).is_relative_to(layout / "site")
    (layout / "site/secrets.json").symlink_to(fleet.key)
    assert "is a link" in board.deploy(TINY).stdout


def test_a_config_that_passed_its_trial_is_in_force_after_a_power_cut(tmp_path):
    (layout := Layout(tmp_path)).claim()
    write(tmp_path, {f"releases/{name}/release.json": "{}" for name in "ab"})
    settings.propose(layout, "b", {}, {"foveate.toml": "new"})
    for current, wanted in (("a", {}), ("b", {"foveate.toml": "new"})):
        layout.record([current])
        settings.conclude(layout)
        assert settings.read(layout / "site") == wanted


def test_a_board_that_the_last_release_deployed_is_upgraded_and_rolled_back(
    fleet, photos, tmp_path
):
    archive = subprocess.run([program("git"), "archive", RELEASED], capture_output=True, cwd=ROOT)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (old := tmp_path / "old").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=old, check=True)
    board, first = fleet.add("pole"), variant(tmp_path, "a")
    for arguments in (
        ("deploy", first, "pole", "--no-service", f"--source={photos}"),
        ("budget", "set", "--power=50W", "--host=pole"),
    ):
        succeeded(
            subprocess.run(board.command(*arguments), cwd=old, capture_output=True, text=True)
        )
    assert "circumstances" not in (board.layout / "site/budget.json").read_text()
    assert limits(board) == {"power_w": 50}
    succeeded(board.deploy(variant(tmp_path, "b"), f"--source={photos}/TEST"))
    assert (board.serving(), limits(board)) == ("b", {"power_w": 50})
    succeeded(board.cli("rollback", "pole"))
    assert (board.serving(), limits(board)) == ("a", {"power_w": 50})
    assert "TEST" not in (board.layout / "site/foveate.toml").read_text()


def test_each_host_has_its_own_result_and_a_silent_one_delays_none(fleet, photos):
    good, jetson, busy, taken = map(fleet.add, ("good", "jetson", "busy", "taken"))
    write(jetson.root, orin_nano())
    write(taken.layout.prefix, {"thesis.tex": "mine"})
    busy.layout.claim()
    with socket.create_server(("127.0.0.1", 0)) as silent, installer.alone(busy.layout):
        fleet.name("silent", silent.getsockname()[1])
        hosts = "silent", "good", "jetson", "busy", "taken"
        command = good.command("deploy", TINY, *hosts, "--no-service", f"--source={photos}")
        with started(*command, stdout=subprocess.PIPE, text=True) as deploying:
            results = dict(line.split(": ", 1) for line in deploying.stdout)
            assert deploying.wait() == 1
    assert results["good"].startswith("running") and "FAILED. Over SSH" in results["silent"]
    assert "foveate quantize CHECKPOINT --target jetson" in results["jetson"]
    assert "Another deploy" in results["busy"] and "holds other files" in results["taken"]
    assert list(results).index("jetson") < list(results).index("silent")


def test_ssh_keeps_its_own_checks_and_a_host_stays_text(fleet, tmp_path):
    board = fleet.add("pole")
    assert "does not run systemd" in board.cli("deploy", TINY, "pole").stdout
    done = board.cli("status", f"--host=-oProxyCommand=touch {tmp_path}/ran")
    assert "is not a host's name" in done.stderr and not (tmp_path / "ran").exists()
    (tmp_path / "known").write_text("")
    assert "Host key verification failed" in board.deploy(TINY).stdout


def test_ansible_updates_three_hosts_and_stops_at_a_failing_canary(fleet, photos, tmp_path):
    boards = [fleet.add(host, "~/foveate here") for host in ("one", "two", "three")]
    playbook = Path(firmware_scripts.__file__).parent / "ansible" / "rollout.yml"
    scripts = Path(sys.executable).parent

    def roll_out(bundle):
        variables = {
            "foveate_bundle": str(bundle),
            "foveate_source": str(photos),
            "foveate_service": False,
            "foveate_prefix": "~/foveate here",
            "foveate_batch": 2,
            "foveate_command": str(scripts / "foveate"),
            "ansible_python_interpreter": "{{ '/usr/bin/python3' }}",
            "ansible_ssh_common_args": f"-F '{fleet.config}'",
            "ansible_ssh_args": "",
            "ansible_remote_tmp": str(tmp_path / "remote"),
        }
        command = (
            scripts / "ansible-playbook",
            "-i",
            "one,two,three",
            playbook,
            "-e",
            json.dumps(variables),
        )
        told = os.environ | {"ANSIBLE_HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
        return subprocess.run(
            command, capture_output=True, text=True, env=told, stdin=subprocess.DEVNULL
        )

    for name in ("old", "new"):
        succeeded(roll_out(variant(tmp_path, name)))
        assert [board.serving() for board in boards] == [name] * 3
    done = roll_out(variant(tmp_path, "bad", wrong=True))
    assert done.returncode != 0 and "failed its check" in done.stdout and "[two" not in done.stdout
    assert [board.serving() for board in boards] == ["new"] * 3


@pytest.mark.parametrize("name", ["../outside", "/etc/passwd", "a/b", "-rf", "a\n"])
def test_a_kit_cannot_write_outside_its_folder(tmp_path, name):
    plan = json.dumps({"wheels": {}, "bundle": {name: "0" * 64}, "installer": "0" * 64}).encode()
    with tarfile.open(tmp_path / "kit.tar", "w") as kit:
        member = tarfile.TarInfo("plan.json")
        member.size = len(plan)
        kit.addfile(member, io.BytesIO(plan))
    with (
        pytest.raises(FoveateError, match="not a plain file name"),
        (tmp_path / "kit.tar").open("rb") as kit,
    ):
        receiving.receive(Layout(tmp_path), kit)


def test_a_board_keeps_its_own_numpy_and_opencv():
    def needs(target, python, modules, release=None):
        facts = Facts("", target, "aarch64", [3, python], 35, release, modules, "")
        return " ".join(wheels.requirements(facts))

    jetpack_6, jetpack_7 = (
        needs("jetson", 10, [], release=(36, 4)),
        needs("jetson", 12, [], release=(39, 2)),
    )
    assert "tomli" in jetpack_6 and "bindings==12." in jetpack_6 and "bindings==13." in jetpack_7
    assert not any(name in jetpack_6 + jetpack_7 for name in ("numpy", "opencv", "torch"))
    assert "numpy==1." in needs("pi", 11, []) and "headless==4." in needs("pi", 11, ["numpy"])
    assert "numpy" not in needs("pi", 13, ["numpy"])


@pytest.mark.parametrize("python", [10, 11, 12, 13])
def test_a_board_gets_one_locked_version_of_each_dependency(python):
    facts = Facts("", "pi", "aarch64", [3, python], 36, None, [], "")
    pins = [line.split("==") for line in wheels.requirements(facts)]
    locked = dict(pins)
    assert len(locked) == len(pins)
    project = msgspec.toml.decode((ROOT / "pyproject.toml").read_bytes())["project"]
    for need in map(Requirement, project["dependencies"]):
        if need.name != "pip" and not need.marker:
            assert locked[need.name] in need.specifier, "run ./dev lock"


def test_our_wheel_is_whole_and_pip_accepts_it(tmp_path):
    name, content = archives.wheel()
    (tmp_path / name).write_bytes(content)
    names = zipfile.ZipFile(tmp_path / name).namelist()
    assert len(names) == len(set(names)) and "foveate/edge/view/assets/page.js" in names
    command = "-m", "pip", "install", "--no-deps", "--target", tmp_path / "there", tmp_path / name
    subprocess.run([sys.executable, *command], check=True, capture_output=True)


@pytest.mark.parametrize("prefix", ["/opt/foveate", '/srv/a b/"c" $HOME %h\\'])
def test_the_units_pass_systemds_own_check(tmp_path, prefix):
    text = unit.text(Layout(Path(prefix)), ["video", "audio"])
    assert "SupplementaryGroups=video\n" in text and "\nPrivate" not in text
    write(tmp_path, {unit.NAME: text, unit.FIRST_BOOT: unit.template(unit.FIRST_BOOT)})
    command = program("systemd-analyze"), "verify", tmp_path / unit.NAME, tmp_path / unit.FIRST_BOOT
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_shell_scripts_pass_shellcheck():
    scripts = ROOT / "dev", ROOT / ".ci/run", ROOT / "tests/make-rootfs"
    subprocess.run([program("shellcheck"), *scripts], check=True)


@pytest.fixture
def rootfs(tmp_path):
    """As much of an unpacked Jetson Linux as `flash` reads."""
    root = tmp_path / "Linux for Tegra" / "rootfs"
    libc = "Package: libc6\nArchitecture: arm64\nVersion: 2.35-0ubuntu3\n"
    release = "# R36 (release), REVISION: 4.4, GCID: 41062509, BOARD: generic, EABI: aarch64"
    write(root, {"var/lib/dpkg/status": libc, "etc/nv_tegra_release": release, "usr/bin/x": ""})
    write(root, {"etc/group": "video:x:44:\nrender:x:109:"})
    (root / "usr/bin/python3").symlink_to("python3.10")
    return root


def test_flash_bakes_a_jetsons_wheels_and_prints_the_vendors_command(cli, jetson_bundle, rootfs):
    assert "--target jetson" in cli("flash", TINY, "--rootfs", rootfs).stderr
    command = succeeded(cli("flash", jetson_bundle, "--rootfs", rootfs, "--board=AGX-Orin"))
    assert command.endswith("Tegra' && sudo ./flash.sh jetson-agx-orin-devkit internal\n")
    with tarfile.open(rootfs / "opt/foveate/first-boot.tar") as kit:
        plan = json.load(kit.extractfile("plan.json"))
    native = [name for name in plan["wheels"] if "none-any" not in name]
    assert all("aarch64" in name for name in native) and plan["backend"] == "tensorrt"
    assert {name.split("-")[0] for name in native} >= {"onnxruntime", "cuda_bindings", "msgspec"}
    wanted = rootfs / unit.FOLDER / "multi-user.target.wants" / unit.FIRST_BOOT
    assert "first-boot /opt/foveate" in wanted.read_text()


def test_flash_refuses_a_system_that_would_wait_at_the_wizard(cli, jetson_bundle, rootfs):
    (rootfs / unit.FOLDER).mkdir(parents=True)
    (rootfs / unit.FOLDER / "default.target").symlink_to("/lib/systemd/system/nv-oem-config.target")
    done = cli("flash", jetson_bundle, "--rootfs", rootfs)
    assert done.returncode == 1 and "l4t_create_default_user.sh" in done.stderr


def test_flash_never_writes_outside_the_image(cli, jetson_bundle, rootfs, tmp_path):
    (tmp_path / "ours").mkdir()
    (rootfs / "opt").symlink_to(tmp_path / "ours")
    for where, words in (
        (rootfs, "leads out of"),
        ("/", "unpacked or mounted"),
        (tmp_path, "not a root"),
    ):
        assert words in cli("flash", jetson_bundle, "--rootfs", where).stderr
    assert not list((tmp_path / "ours").iterdir())
