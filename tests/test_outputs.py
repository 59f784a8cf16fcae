import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote
from urllib.request import urlopen

import numpy as np
import pytest
from fakes import AWKWARD_LABELS, visiting
from prometheus_client.parser import text_string_to_metric_families
from servers import free_port, mosquitto, started, subscribed, until
from synthetic import coloured_frame, write_video

from foveate.edge.images import read_image
from foveate.edge.outputs.lines import LogFile
from foveate.edge.outputs.outbox import Outbox
from foveate.edge.outputs.pictures import Snapshots, ToReview
from foveate.edge.sources.video import Video


@pytest.mark.parametrize("label", AWKWARD_LABELS)
def test_a_visit_reaches_every_output_with_its_label_as_text(label, tmp_path):
    broker, metrics, folder = free_port(), free_port(), tmp_path / "snapshots"
    outputs = {"mqtt": f"mqtt://127.0.0.1:{broker}/garden", "metrics": str(metrics)}
    outputs |= {"events": tmp_path / "events.jsonl", "snapshots": folder}
    with mosquitto(tmp_path, broker), subscribed(broker) as messages:
        with visiting(label, **outputs) as loop:
            until(lambda: ("garden/availability", b"online") in messages)
            (event,) = loop.events()
            page = urlopen(f"http://127.0.0.1:{metrics}/metrics").read().decode()
        until(lambda: ("garden/availability", b"offline") in messages)
    assert (event.label, event.duration_s) == (label, pytest.approx(3, abs=0.2))
    ((topic, payload),) = [message for message in messages if "/visit/" in message[0]]
    _, _, level = topic.split("/")
    (snapshot,) = folder.iterdir()
    assert unquote(level) == label and unquote(snapshot.stem).endswith(f"Z-{label}")
    assert json.loads(payload) == json.loads((tmp_path / "events.jsonl").read_text())
    assert json.loads(payload)["snapshot"] == str(snapshot)
    assert read_image(snapshot)[5, 5, 0] > 200 and event.picture[5, 5, 0] == 255
    families = {family.name: family.samples for family in text_string_to_metric_families(page)}
    assert [(s.labels, s.value) for s in families["foveate_visits"]] == [({"label": label}, 1)]


def test_a_webhook_is_retried_with_its_login():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.headers["Authorization"], body["label"]))
            self.send_response(503 if len(received) == 1 else 204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with visiting("wren", webhook=f"http://a:b@127.0.0.1:{server.server_port}/") as loop:
            list(loop)
            until(lambda: len(received) == 2)
        server.shutdown()
    assert received == [("Basic YTpi", "wren")] * 2


def test_a_stuck_receiver_holds_up_nothing_and_keeps_only_the_newest():
    gate, received = threading.Event(), []
    outbox = Outbox("stuck", lambda item: (gate.wait(), received.append(item)), length=3)
    outbox.put(0)
    until(lambda: not len(outbox))
    for number in range(1, 100):
        outbox.put(number)
    gate.set()
    outbox.close()
    assert (received, outbox.lost) == ([0, 97, 98, 99], 96)


def test_a_full_disk_stops_neither_recognition_nor_events(tmp_path, monkeypatch, warnings):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("foveate.edge.outputs.pictures.write_bytes", full)
    with visiting("wren", jsonl="/dev/full", snapshots=tmp_path, events=tmp_path / "e") as loop:
        assert len(list(loop)) == 90
    assert json.loads((tmp_path / "e").read_text()).keys() & {"label", "snapshot"} == {"label"}
    assert warnings.text.count("No space left") == 2 and loop.incomplete


def test_quotas_never_take_what_is_not_ours_to_delete(tmp_path):
    log = LogFile(tmp_path / "run.jsonl", quota=100)
    for number in range(100):
        log.write(b"%9d\n" % number)
    lines = (tmp_path / "run.1.jsonl").read_text() + (tmp_path / "run.jsonl").read_text()
    assert lines.split() == list(map(str, range(90, 100)))
    picture = coloured_frame("2", np.random.default_rng(0))
    (tmp_path / "mine.jpg").write_bytes(bytes(10**5))
    for second in range(20):  # each time as after a restart
        newest = Snapshots(tmp_path, quota=20_000).save(picture, second, "wren")
    kept = list(tmp_path.glob("1970*"))
    assert newest in kept and 10_000 < sum(path.stat().st_size for path in kept) <= 20_000
    review = ToReview(tmp_path / "review", quota=1)
    review.save(picture, 0, "..")
    with pytest.raises(OSError, match="quota"):
        review.save(picture, 1, "wren")
    assert (
        len(list((tmp_path / "review").glob("%2E./*.jpg"))) == 1
        and (tmp_path / "mine.jpg").exists()
    )


def test_a_snapshot_that_was_renamed_is_never_deleted(tmp_path):
    picture = coloured_frame("2", np.random.default_rng(0))
    saved = [Snapshots(tmp_path, quota=1e6).save(picture, second, "wren") for second in range(3)]
    theirs = [
        path.rename(path.with_name(path.name.replace("wren", name)))
        for path, name in zip(saved, ("wren keep", "robin"), strict=False)
    ]
    newest = Snapshots(tmp_path, quota=1).save(picture, 9, "wren")
    assert set(tmp_path.iterdir()) == {*theirs, newest}


def test_a_snapshot_that_is_the_runs_source_is_never_deleted(tmp_path):
    picture = np.zeros((8, 8, 3), np.uint8)
    source, _ = (Snapshots(tmp_path, quota=1e6).save(picture, second, "wren") for second in (0, 1))
    newest = Snapshots(tmp_path, 1, source.samefile).save(picture, 9, "wren")
    assert set(tmp_path.iterdir()) == {source, newest}


def test_two_visits_that_end_together_keep_a_snapshot_each(tmp_path):
    snapshots, picture = Snapshots(tmp_path, quota=1e6), np.zeros((8, 8, 3), np.uint8)
    assert len({snapshots.save(picture, 5, "wren") for _ in range(3)}) == 3


def test_the_video_plays_in_real_time_and_unsure_frames_are_kept(tmp_path):
    outputs = {"video": tmp_path / "seen.mp4", "save_uncertain": tmp_path / "review"}
    with visiting("wren", min_confidence=0.999, **outputs) as loop:
        assert not list(loop.events())
    shots = list(Video(tmp_path / "seen.mp4"))
    assert (len(shots), shots[-1].time_s) == (90, pytest.approx(8.9)) and shots[
        0
    ].image().std() > 10
    assert shots[0].image().shape == (480 + 80, 640, 3), "the notes must not squash the picture"
    assert [path.parent.name for path in (tmp_path / "review").glob("*/*")] == ["wren"]


def test_a_black_lens_gives_no_event_and_no_line_for_each_frame(cli, bundle, tmp_path):
    rng = np.random.default_rng(0)
    frames = [rng.integers(12, size=(120, 160, 3), dtype=np.uint8) for _ in range(100)]
    done = cli("run", bundle, write_video(tmp_path / "black.avi", frames), "--every-frame")
    (line,) = done.stdout.splitlines()
    assert line == "frame 0: none"


def test_systemd_hears_from_the_loop_even_between_slow_frames(bundle, photos):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0foveate-test-{os.getpid()}")
        systemd.settimeout(60)
        told = {"NOTIFY_SOCKET": f"@foveate-test-{os.getpid()}", "WATCHDOG_USEC": "1000000"}
        command = sys.executable, "-m", "foveate", "run", bundle, photos, "--fps=0.001"
        with started(*command, env=os.environ | told):
            heard = [systemd.recv(99) for _ in range(3)]
    assert heard == [b"READY=1\nWATCHDOG=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_a_reader_that_leaves_ends_the_run(bundle, photos):
    command = sys.executable, "-m", "foveate", "run", bundle, photos, "--loop", "--jsonl=-"
    with started(*command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 0
