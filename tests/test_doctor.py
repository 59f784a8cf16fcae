import json
import os

import pytest
from boards import orin_nano, write
from fleet import TINY

from foveate.edge import doctor


def test_doctor_gives_each_fault_a_fix(cli, photos, tmp_path):
    write(tmp_path, orin_nano(watts=4, celsius=100))
    told = os.environ | {"FOVEATE_SYSROOT": str(tmp_path)}
    done = cli("doctor", "--json", "--bundle", TINY, "--source", photos, env=told)
    found = {line["name"]: line for line in map(json.loads, done.stdout.splitlines())}
    assert (
        found["power"]["found"].startswith("4.0 W idle") and "160x120" in found["camera"]["found"]
    )
    troubles = {name: line["level"] for name, line in found.items() if line["fix"]}
    assert troubles == {"OpenCV": "warning", "heat": "warning", "tensorrt": "fault"}
    assert done.returncode == 1 and "passes its check" in found["float"]["found"]


@pytest.mark.parametrize(("closed", "count"), [("vcio", 0), ("renderD128", 0), ("vcio_gencmd", 1)])
def test_a_pi_needs_only_the_devices_of_the_group_video(
    photos, tmp_path, monkeypatch, closed, count
):
    devices = {f"dev/{name}": "" for name in ("vcio", "vcio_gencmd", "video0", "dri/renderD128")}
    write(tmp_path, devices | {"proc/device-tree/compatible": "brcm,bcm2712\0"})
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    monkeypatch.setattr(os, "access", lambda path, *_, **__: not str(path).endswith(closed))
    faults = [
        found for found in doctor.examine(None, {"camera": str(photos)}) if found.level == "fault"
    ]
    assert [found.name for found in faults] == ["permissions"] * count
    assert "-aG root" not in str(faults)


def test_a_jetson_with_cores_offline_never_imports_onnx_runtime(
    cli, jetson_bundle, photos, tmp_path
):
    cores = {"sys/devices/system/cpu/present": "0-11", "sys/devices/system/cpu/online": "0-7"}
    write(tmp_path, orin_nano() | cores | {"onnxruntime.py": "import os; os.abort()"})
    told = os.environ | {"FOVEATE_SYSROOT": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    for arguments, words in (
        (["doctor", "--bundle", jetson_bundle, "--source", photos], "160x120"),
        (["check", jetson_bundle], "TensorRT"),
        (["run", jetson_bundle, photos], "TensorRT"),
        (["deploy", jetson_bundle, "--", "-x"], "not a host's name"),
        (["check", jetson_bundle, "--backend=cpu"], "only cores 0-7 of 0-11"),
    ):
        done = cli(*arguments, env=told)
        assert done.returncode in (0, 1) and words in done.stdout + done.stderr
