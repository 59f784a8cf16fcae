"""Boards as files under a root folder, laid out as their kernels document them."""

ORIN_NANO = "nvidia,p3768-0000+p3767-0005-super\0nvidia,p3767-0005\0nvidia,tegra234\0"
NANO_RAILS = "sys/bus/i2c/drivers/ina3221/1-0040/hwmon/hwmon3"


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(".new")
        scratch.write_text(f"{content}\n")
        scratch.replace(path)


def rails(folder, *channels):
    files = {f"{folder}/in7_label": "sum of shunt voltages"}
    for number, (label, millivolts, milliamperes) in enumerate(channels, 1):
        files[f"{folder}/in{number}_label"] = label
        files[f"{folder}/in{number}_input"] = millivolts
        files[f"{folder}/curr{number}_input"] = milliamperes
    return files


def zones(**millidegrees):
    files = {}
    for number, (name, value) in enumerate(millidegrees.items()):
        files[f"sys/class/thermal/thermal_zone{number}/type"] = f"{name}-thermal"
        files[f"sys/class/thermal/thermal_zone{number}/temp"] = value
    return files


def orin_nano(watts=4.0, celsius=45.0):
    total = ("VDD_IN", 5000, round(watts * 200 / 8) * 8)  # the sensor's steps are 8 mA
    return {
        "proc/device-tree/compatible": ORIN_NANO,
        **rails(NANO_RAILS, total, ("VDD_CPU_GPU_CV", 5000, 96), ("VDD_SOC", 5000, 224)),
        **zones(cpu=30000, tj=round(1000 * celsius)),
    }
