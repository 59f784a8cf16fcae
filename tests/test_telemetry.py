import os
import time

import pytest
from boards import NANO_RAILS, orin_nano, rails, write, zones

from foveate.edge.telemetry import board, monitor, power, power_modes
from foveate.edge.telemetry.thermal import Thermal

INA = "sys/bus/i2c/drivers/ina3221"
AGX = {
    "proc/device-tree/compatible": "acme,carrier\0nvidia,p3701-0005\0nvidia,tegra234\0",
    **rails(
        f"{INA}/1-0040/hwmon/hwmon1",
        ("VDD_GPU_SOC", 20000, 120),
        ("VDD_CPU_CV", 20000, 40),
        ("VIN_SYS_5V0", 5000, 700),
    ),
    **rails(f"{INA}/1-0041/hwmon/hwmon2", ("NC", "", ""), ("VDDQ_VDD2_1V8AO", 5000, 60)),
}
THOR_PARTS = {
    "proc/device-tree/compatible": "nvidia,p3834-0008\0nvidia,tegra264\0",
    **rails(
        f"{INA}/2-0040/hwmon/hwmon4",
        ("VDD_GPU", 12000, 0),
        ("VDD_CPU_SOC_MSS", 12000, 400),
        ("VIN_SYS_5V0", 5000, 1000),
    ),
}
THOR = THOR_PARTS | {"sys/bus/i2c/drivers/ina238/2-0044/hwmon/hwmon5/power1_input": 16_670_000}
PI_5 = {"proc/device-tree/compatible": "raspberrypi,5-model-b\0brcm,bcm2712\0"}
VCGENCMD = """#!/bin/sh
case "$*" in
pmic_read_adc) echo ' 3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)=2.00000000A
  VDD_CORE_V volt(15)=0.90000000V
 3V3_SYS_V volt(9)=3.30000000V
  EXT5V_V volt(24)=5.10000000V';;
get_throttled) echo throttled=0x50005;;
*) exit 2;;
esac"""


@pytest.fixture
def vcgencmd(tmp_path, monkeypatch):
    write(tmp_path, {"bin/vcgencmd": VCGENCMD})
    (tmp_path / "bin/vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)


def meter_of(root, files):
    write(root, files)
    return power.find_meter(root, board.detect(root))


@pytest.mark.parametrize(
    ("files", "name", "watts"),
    [
        (orin_nano(12.48), "Jetson Orin Nano", 12.48),
        (AGX, "Jetson AGX Orin", 6.7),
        (THOR, "Jetson Thor", 16.67),
        (PI_5, "Raspberry Pi 5", 2.13),
    ],
)
def test_each_board_gives_its_own_total(tmp_path, vcgencmd, files, name, watts):
    meter = meter_of(tmp_path, files)
    assert board.detect(tmp_path).name == name
    assert (meter.source, meter.read()) == ("measured", pytest.approx(watts))


@pytest.mark.parametrize(
    "files", [{}, THOR_PARTS, {"proc/device-tree/compatible": "brcm,bcm2711\0"}]
)
def test_without_a_total_power_is_labelled_an_estimate(tmp_path, files):
    meter = meter_of(tmp_path, files)
    assert (meter.source, meter.read()) == ("estimated", board.detect(tmp_path).idle_w)


@pytest.mark.parametrize("reading", ["", "error", 0])
def test_a_failed_sensor_is_unknown_and_may_come_back(tmp_path, monkeypatch, reading):
    write(tmp_path, orin_nano() | {f"{NANO_RAILS}/curr1_input": reading})
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    monkeypatch.setattr(monitor, "SILENT_S", 0.2)
    sensors = monitor.Monitor()
    time.sleep(0.3)
    assert sensors.failed and sensors.take().watts is None
    write(tmp_path, orin_nano(6))
    for _ in range(200):
        if (news := sensors.take()) and news.watts:
            break
        time.sleep(0.05)
    sensors.close()
    assert news.watts == 6


def test_the_junction_is_preferred_and_dead_zones_are_skipped(tmp_path):
    write(tmp_path, zones(cpu=61000, cv0="", gpu=-256000, tj=55500))
    thermal = Thermal(tmp_path, board.ORIN_NANO)
    assert thermal.temperature_c() == 55.5
    (tmp_path / "sys/class/thermal/thermal_zone3/temp").unlink()
    assert thermal.temperature_c() == 61
    assert Thermal(tmp_path / "nothing", board.GENERIC).temperature_c() is None


def test_throttling_flags(tmp_path, vcgencmd):
    assert Thermal(tmp_path, board.PI_5).throttling(60) == ["undervoltage", "throttled"]
    counter = "sys/class/hwmon/hwmon2/oc3_event_cnt"
    write(tmp_path, {"sys/class/hwmon/hwmon2/name": "soctherm_oc", counter: 7})
    jetson = Thermal(tmp_path, board.ORIN_NANO)
    assert jetson.throttling(60) == []
    write(tmp_path, {counter: 8})
    assert jetson.throttling(100) == ["over-current", "temperature"]


def test_a_power_mode_is_suggested_by_name(tmp_path):
    modes = "# < POWER_MODEL ID=9 NAME=9W >\n" + "\n".join(
        f"< POWER_MODEL ID={number} NAME={name} >\nCPU_ONLINE CORE_0 1"
        for number, name in enumerate(["15W", "25W", "MAXN_SUPER", "7W"])
    )
    write(tmp_path, {"etc/nvpmodel.conf": modes})
    names = power_modes.mode_names(tmp_path)
    suggested = [power_modes.fitting_mode(names, watts) for watts in (5, 7, 8, 40)]
    assert suggested == ["7W", "7W", "15W", "MAXN_SUPER"]
