"""Live sources: real streams on loopback, and strict fakes of a webcam and of picamera2."""

import base64
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil
import pytest
from boards import orin_nano, write
from fakes import RedSpotter
from servers import free_port, mediamtx, program, publisher, started, until

from foveate import Budget, FoveateError
from foveate.edge import doctor
from foveate.edge.camera import Camera
from foveate.edge.images import encode_image
from foveate.edge.loop import Loop
from foveate.edge.runtime.geometry import pixels_of
from foveate.edge.sources.frames import Framing
from foveate.edge.sources.opening import open_source

RED, PASSWORD = (255, 0, 0), "s3cret@word#1"


def looping(name, **options):
    source = open_source(name, **options)
    loop = Loop([Camera(RedSpotter().recognizer(), source)], Budget(), duration_s=120)
    try:
        source.start()
    except FoveateError:
        loop.__exit__()
        raise
    return loop


def colour_of(name, **options):
    with looping(name, **options) as loop:
        next(iter(loop))
        return loop.image.mean((0, 1))


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "devices"))
    monkeypatch.setenv("FAKE_CAMERA", str(tmp_path))

    class Device:
        folder = tmp_path

        def set(self, state):
            (tmp_path / "next").write_text(state)
            (tmp_path / "next").replace(tmp_path / "state")

        def calls(self):
            return (tmp_path / "calls").read_text().splitlines()

    Device().set("plugged")
    return Device()


@pytest.mark.parametrize(
    ("name", "opened"),
    [
        ("0", "0"),
        ("/dev/video7", "/dev/video7"),
        ("/dev/v4l/by-id/usb-Cam-video-index0", "/dev/v4l/by-id/usb-Cam-video-index0"),
        ("v4l2:///dev/video7", "/dev/video7"),
        ("V4L2://2", "2"),
        ("csi://1", "1"),
    ],
)
def test_a_camera_gives_red_as_red_and_is_released(device, name, opened):
    assert tuple(colour_of(name, framing=Framing(size=(96, 64)))) == RED
    assert device.calls() == [f"open {opened}", "release"]


def test_a_webcam_is_asked_for_more_than_opencvs_default(device):
    with looping("0") as loop:
        next(iter(loop))
        assert loop.image.shape == (720, 1280, 3)


@pytest.mark.parametrize(("sensor", "rows"), [("imx708", 720), ("imx219", 962)])
def test_a_pi_camera_focuses_sees_its_whole_field_and_starts_at_a_low_rate(
    device, monkeypatch, sensor, rows
):
    monkeypatch.setenv("FAKE_SENSOR", sensor)
    with looping("csi://0", fps=0.2) as loop:
        next(iter(loop))
        assert loop.image.shape == (rows, 1280, 3)
    assert (device.folder / "picture").read_text() == "whole and sharp"


@pytest.mark.parametrize("size", [None, (3280, 2464)])
def test_a_jetson_camera_opens_in_a_slow_sensor_mode(device, tmp_path, monkeypatch, size):
    write(tmp_path, orin_nano())
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    monkeypatch.setenv("FAKE_SENSOR", "imx219" if size else "imx708")
    assert tuple(colour_of("csi://0", framing=Framing(size))) == RED


def test_a_drivers_own_reason_is_kept_without_its_secrets(device):
    device.set("unplugged")
    with pytest.raises(FoveateError, match=r"\(VIDEOIO: cannot open .*:\*\*\*@cam.*busy") as caught:
        looping("rtspsrc location=rtsp://me:hunter/22@cam user-pw=hunter23 ! decodebin")
    assert "hunter" not in str(caught.value)


def test_a_slow_reader_gets_the_newest_frame_and_drops_are_counted(device):
    with looping("0") as loop:
        results = []
        for result in itertools.islice(loop, 3):
            results.append(result)
            time.sleep(0.3)
    assert results[2].dropped == results[2].frame - results[1].frame - 1 >= 3


def test_a_refused_rate_is_kept_by_passing_frames_over(device):
    with looping("0", fps=5) as loop:
        assert np.diff([result.frame for result in itertools.islice(loop, 5)])[-1] >= 5


@pytest.mark.parametrize(
    ("name", "fault"),
    [("0", "unplugged"), ("0", "stalled"), ("0", "crashing"), ("csi://0", "stalled")],
)
def test_an_outage_is_one_event_with_no_stale_label_and_is_survived(device, name, fault):
    with looping(name) as loop:
        before, events = next(iter(loop)), loop.events()
        device.set(fault)
        assert next(events).event == "camera_down"
        status = loop.status()
        assert (status.camera, status.label, status.state, loop.cameras[0].latest) == (
            "down",
            None,
            None,
            None,
        )
        threading.Timer(1, device.set, ["plugged"]).start()
        assert next(events).event == "camera_up"
        assert next(iter(loop)).frame > before.frame and loop.status().camera == "up"
    assert not [child for child in psutil.Process().children() if "capture" in str(child.cmdline())]


def test_a_camera_that_is_missing_at_the_start_is_an_error_unless_waited_for(device):
    device.set("unplugged")
    with pytest.raises(FoveateError, match="Cannot open camera 3: it is not plugged in"):
        looping("3")
    with looping("3", wait=True) as loop:
        assert next(loop.events()).event == "camera_down"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_every_way_of_exiting_releases_the_camera(device, bundle, number):
    command = sys.executable, "-m", "foveate", "run", bundle, "0"
    with started(*command, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"frame ")
        process.send_signal(number)
        assert process.wait(30) == (-number if number == signal.SIGKILL else 0)
    until(lambda: device.calls() == ["open 0", "release"])


def test_an_opencv_without_gstreamer_is_named(tmp_path, monkeypatch):
    write(tmp_path, orin_nano())
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    for name in ("videotestsrc ! appsink", "csi://0"):
        with pytest.raises(FoveateError, match="built without GStreamer"):
            colour_of(name)


@pytest.mark.parametrize("end", ["", " ! video/x-raw,format=RGB ! appsink sync=false"])
def test_a_pipeline_gives_red_as_red_on_the_systems_opencv(system_python, end):
    code = (
        "import sys, foveate\n"
        "with foveate.run(*sys.argv[1:]) as loop:\n"
        "    next(iter(loop)), print(*loop.image.mean((0, 1)))"
    )
    bundle = Path(__file__).parent / "released" / "bundle-1"
    command = system_python, "-c", code, bundle, f"videotestsrc pattern=red is-live=true{end}"
    found = subprocess.check_output(command, timeout=60, cwd=bundle).split()
    assert list(map(float, found)) == pytest.approx(RED, abs=4)


def test_http_mjpeg_gives_red_as_red():
    part = encode_image(np.full((48, 64, 3), RED, np.uint8), ".jpg")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
            self.end_headers()
            while True:
                self.wfile.write(b"--next\r\nContent-Type: image/jpeg\r\n\r\n" + part + b"\r\n")
                time.sleep(0.03)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert colour_of(f"http://127.0.0.1:{server.server_port}/video") == pytest.approx(
            RED, abs=4
        )
        server.shutdown()


def test_a_camera_that_gives_one_jpeg_for_each_request_is_polled():
    picture, logins = encode_image(np.full((48, 64, 3), RED, np.uint8), ".jpg"), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(login := self.headers["Authorization"])
            self.send_response(503 if len(logins) > 24 else 200 if login else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.send_header("Content-Type", "image/jpeg")
            self.send_header("Content-Length", str(len(picture)))
            self.end_headers()
            self.wfile.write(picture)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:a#b/c?d@127.0.0.1:{server.server_port}/snap.jpg"
        with looping(url, fps=20) as loop:
            next(iter(loop))
            assert loop.image.mean((0, 1)) == pytest.approx(RED, abs=4)
            assert "Server returned 5" in next(loop.events()).reason and loop.status().frames > 3
        server.shutdown()
    assert set(logins) == {None, "Basic " + base64.b64encode(b"me:a#b/c?d").decode()}


def test_a_camera_that_only_has_udp_connects(tmp_path):
    port = free_port()
    with (
        mediamtx(tmp_path, port, PASSWORD, "udp"),
        publisher(port, transport="udp"),
    ):
        colour = colour_of(f"rtsp://viewer:{PASSWORD}@127.0.0.1:{port}/camera")
    assert colour == pytest.approx(RED, abs=4)


def test_an_rtsp_stream_is_red_and_may_come_and_go(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", PASSWORD)
    port = free_port()
    url = f"rtsp://viewer:${{PASSWORD}}@127.0.0.1:{port}/camera"
    with mediamtx(tmp_path, port, PASSWORD), looping(url) as loop:
        events = loop.events()
        for _ in range(2):
            assert next(events).event == "camera_down"
            with publisher(port):
                assert next(events).event == "camera_up"
                assert loop.image.mean((0, 1)) == pytest.approx(RED, abs=4)


def test_a_stream_that_comes_back_smaller_keeps_its_region_and_masks(tmp_path):
    port, framing = free_port(), Framing(roi=(160, 0, 320, 240), masks=((200, 40, 280, 80),))
    url = f"rtsp://viewer:word@127.0.0.1:{port}/camera"
    with mediamtx(tmp_path, port, "word"), looping(url, framing=framing) as loop:
        events, seen = loop.events(), []
        for size in ("320x240", "160x120"):
            assert next(events).event == "camera_down"
            with publisher(port, f"-re -f lavfi -i color=c=red:s={size}:r=30"):
                assert next(events).event == "camera_up"
                _, frame = loop.cameras[0].latest
                seen.append((frame.image.shape[:2], frame.origin, *frame.masks))
    assert seen == [
        ((240, 160), (160, 0), (40, 40, 120, 80)),
        ((120, 80), (80, 0), (20, 20, 60, 40)),
    ]


@pytest.mark.parametrize(
    ("state", "is_on", "colour"),
    [("plugged", True, (0, 0, 255)), ("crashing", True, RED), ("plugged", False, RED)],
)
def test_a_jetson_decodes_in_hardware_where_that_works(
    device, tmp_path, monkeypatch, warnings, state, is_on, colour
):
    write(tmp_path, orin_nano())
    monkeypatch.setenv("FOVEATE_SYSROOT", str(tmp_path))
    device.set(state)
    port = free_port()
    url = f'rtsp://viewer:{PASSWORD}@127.0.0.1:{port}/camera?name="a!b"'
    with mediamtx(tmp_path, port, PASSWORD), publisher(port):
        assert colour_of(url, hardware_decoder=is_on) == pytest.approx(colour, abs=4)
        found = {one.name: one for one in doctor.examine(None, {"camera": url})} if is_on else {}
    assert not is_on or ("with the hardware" in found["decoder"].found) == (state == "plugged")
    assert ("Decoding on the CPU" in warnings.text) == (state == "crashing")


@pytest.mark.parametrize("late_frames", [0, 12])
def test_a_small_stream_gives_motion_and_the_large_one_the_same_moment(tmp_path, late_frames):
    """A square crosses both streams. Only the large one has it in fine stripes."""

    def scene(delay, scale):
        square = "geq=lum='128+100*mod(floor(X/2),2)':cb=128:cr=128"
        place = f"x='mod((t-{delay}/30+4)*160,560)':y=140"
        return (
            "-re -f lavfi -i color=c=black:s=640x360:r=30 -re -f lavfi -i color=s=80x80:r=30 "
            f"-filter_complex [1]{square}[s];[0][s]overlay={place},scale=iw/{scale}:-2"
        )

    port, errors = free_port(), []
    url = f"rtsp://viewer:word@127.0.0.1:{port}/"
    with (
        mediamtx(tmp_path, port, "word"),
        publisher(port, scene(late_frames, 1), path="large"),
        publisher(port, scene(0, 4), path="small"),
        looping(f"{url}large", motion_source=f"{url}small") as loop,
    ):
        for _ in itertools.islice(loop, 0, 60, 6):
            image = loop.cameras[0].latest[1].image
            large, small = (pixels_of(one)[180, :, 0] for one in (image, image.preview))
            assert len(large) == 640 and large[large > 90].std() > 30 > small[small > 150].std()
            errors.append(np.argmax(large > 90) - np.argmax(small > 90))
    assert np.median(np.abs(errors)) < 6  # one frame's travel
    with pytest.raises(FoveateError, match="goes with a network camera"):
        open_source("0", motion_source=url)


def test_a_password_shows_nowhere(cli, bundle, tmp_path):
    program("mediamtx")
    port, view = free_port(), free_port()
    command = [sys.executable, "-m", "foveate", "run", bundle, "--events=-", "--view"]
    command += [f"rtsp://viewer:hunter22@127.0.0.1:{port}/camera?token=hunter23"]
    command += [
        f"--view-address={view}",
        f"--webhook=http://me:${{HOOK}}@127.0.0.1:{free_port()}/x",
    ]
    loud = {"OPENCV_FFMPEG_LOGLEVEL": "56", "OPENCV_FFMPEG_DEBUG": "1", "OPENCV_LOG_LEVEL": "DEBUG"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        mediamtx(tmp_path, port, "another"),
        started(
            *command,
            port=view,
            env=os.environ | loud | {"HOOK": "hunter24", "FOVEATE_TOKEN": "hunter25"},
            **pipes,
        ) as run,
    ):
        shown = [next(line for line in run.stdout if line.startswith(b"{"))]
        assert "401" in json.loads(shown[0])["reason"]
        shown += [
            urlopen(f"http://127.0.0.1:{view}/{page}?token=hunter25").read()
            for page in ("state", "metrics")
        ]
        shown += [cli("status").stdout, [c.cmdline() for c in psutil.Process(run.pid).children()]]
        run.terminate()
        shown += run.communicate()
    assert "viewer:***@127.0.0.1" in str(shown) and "hunter2" not in str(shown)
