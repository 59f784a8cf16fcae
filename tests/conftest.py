import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
from servers import program, require, system_has
from synthetic import write_colours

import foveate
from foveate import library

LENIENT = 20  # points; the few generated images cannot vouch for less
SHARED = Path(__file__).parents[2] / "shared" / "data"


def pytest_collection_modifyitems(items):
    """The longest file goes first, so that no worker is left to finish it alone."""
    items.sort(key=lambda item: item.path.name != "test_words.py")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test sees the user's cache, running loops or real sensors."""
    with pytest.MonkeyPatch.context() as patch:
        hub = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(hub)))  # downloads are kept
        for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME", "FOVEATE_RUNTIME_DIR", "FOVEATE_SYSROOT"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        patch.delenv("STATE_DIRECTORY", raising=False)
        yield patch


@pytest.fixture(scope="session")
def tiny_encoders(isolated):
    import offline

    isolated.setattr("timm.create_model", offline.create_model)
    return offline.ENCODERS


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    write_colours(root / "Train", 14, seed=0)
    write_colours(root / "TEST", 6, seed=1)
    return root


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, photos, tiny_encoders):
    out = tmp_path_factory.mktemp("trained") / "colours"
    foveate.train(photos, out, epochs=2, **tiny_encoders)
    return out


@pytest.fixture(scope="session")
def bundle(request, photos):
    if not library.can_train():  # as on a device
        return Path(__file__).parent / "released" / "bundle-1"
    checkpoint = request.getfixturevalue("checkpoint")
    out = checkpoint.with_name("colours.bundle")
    foveate.quantize(checkpoint, photos, out, max_drop=LENIENT)
    return out


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, **options):
        command = [sys.executable, "-m", "foveate", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the shared data is not beside this checkout")
    return SHARED


@pytest.fixture(scope="session")
def jetson_bundle(checkpoint, photos):
    out = checkpoint.with_name("jetson.bundle")
    foveate.quantize(checkpoint, photos, out, "jetson", LENIENT)
    return out


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        expect.set_options(timeout=30_000)
        yield playwright.chromium.launch(executable_path=program("chromium"), args=quiet)


@pytest.fixture
def page(browser):
    with browser.new_context(timezone_id="Asia/Kolkata", locale="en-GB") as context:
        faults = []
        (page := context.new_page()).on("pageerror", lambda error: faults.append(error))
        yield page
    assert not faults


@pytest.fixture
def warnings(caplog):
    log = logging.getLogger("foveate")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "handlers", [caplog.handler])
        patch.setattr(log, "propagate", False)
        yield caplog


@pytest.fixture(scope="session")
def system_python(tmp_path_factory):
    """foveate beside the system's numpy and its OpenCV, which has GStreamer."""
    program("gst-launch-1.0")
    require(system_has("cv2", "ensurepip"), "Debian's python3-opencv and python3-venv")
    folder = tmp_path_factory.mktemp("system")
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--system-site-packages", folder], check=True)
    needed = "av", "msgspec", "onnxruntime", "numpy<2"
    subprocess.run([folder / "bin/pip", "install", "-q", *needed], check=True)
    (next(folder.glob("lib/*/site-packages")) / "ours.pth").write_text(
        str(Path(__file__).parents[1])
    )
    return folder / "bin/python"
