import json
import re
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from fakes import ColourReader, RedSpotter, filmed, in_background, with_outputs
from scenes import BLUE, RED, path, shot
from servers import free_port, started, until

import foveate
from foveate import Budget, FoveateError, Reporting
from foveate.edge.camera import Camera
from foveate.edge.control.taus import TauRange
from foveate.edge.loop import Loop
from foveate.edge.sources.frames import CpuTime, Pause
from foveate.edge.tracking.scheduler import Scheduler
from foveate.edge.tracking.subjects import Answer, Subject

FILMS = {
    "gate": lambda s: shot(s, (RED, path(s, (1, -30), (4, 330)))),
    "yard": lambda s: shot(s, (BLUE, path(s, (2, 330), (5, -30)))),
    "shed": shot,
}


def cameras(names, model=None, seconds=8, **options):
    recognizer = (model or ColourReader()).recognizer()
    return [Camera(recognizer, filmed(FILMS[n], seconds, 30, **options), name=n) for n in names]


def events_of(names, arrivals=False):
    with Loop(cameras(names, every_frame=True), Budget()) as loop:
        return list(loop.events(arrivals))


def test_cameras_find_together_what_each_finds_alone():
    def facts(events):
        return sorted((event.camera, event.label, event.frames, event.box) for event in events)

    together = events_of(FILMS)
    assert facts(together) == facts(event for name in FILMS for event in events_of([name]))
    assert [fact[:2] for fact in facts(together)] == [("gate", "red"), ("yard", "blue")]
    assert len({event.id for event in together}) == 2


def test_an_arrival_comes_with_the_name_and_has_its_visits_id():
    with Loop(cameras(["gate"], every_frame=True), Budget()) as loop:
        named = next(result.frame for result in loop if result.state == "red")
    arrival, visit = events_of(["gate"], arrivals=True)
    assert (arrival.event, arrival.label, arrival.id, arrival.end) == (
        "arrival",
        "red",
        visit.id,
        None,
    )
    assert arrival.frames[1] <= named < visit.frames[1] - 30
    x0, y0, x1, y1 = arrival.box
    assert arrival.picture[(y0 + y1) // 2, (x0 + x1) // 2, 0] > 200


class Broken:
    """A source whose driver does what `act` does."""

    name, period_s, every_frame, unreadable, cpu = "broken", 1 / 30, False, 0, CpuTime()

    def __init__(self, act):
        self.next = lambda *_: act()

    def close(self):
        pass


def test_a_hung_dead_or_refused_camera_holds_up_no_other():
    released, model = threading.Event(), ColourReader().recognizer()

    def refuse():
        raise FoveateError("The mask leaves the frame.")

    acts = {"hung": released.wait, "dead": lambda: time.sleep(0.01) or Pause("unplugged")}
    broken = [Camera(model, Broken(act), name=n) for n, act in (acts | {"odd": refuse}).items()]
    with Loop([*broken, *cameras(["gate"], every_frame=True)], Budget()) as loop:
        visit = next(event for event in loop.events() if event.event == "visit")
        status = loop.status()
        acts["hung"] = released.set()
    assert (visit.camera, visit.label) == ("gate", "red") and loop.incomplete
    assert [one.connection for one in status.cameras] == ["starting", "down", "down", "up"]
    assert status.camera_fault == "dead: unplugged; odd: The mask leaves the frame"


def test_a_whole_frame_that_waits_for_a_slow_model_holds_up_no_other_camera():
    is_slow, fixating, released = (threading.Event() for _ in range(3))

    def fixate():
        if is_slow.is_set():
            fixating.set()
            assert released.wait(60)
        else:
            time.sleep(0.1)

    (quiet,) = cameras(["shed"], loop=True)
    source = filmed(FILMS["gate"], 8, 30, loop=True)
    slow = Camera(ColourReader(fixate).recognizer(), source, reuse=False, name="slow")
    with in_background(Loop([slow, quiet], Budget())):
        until(lambda: quiet.status().frames)
        is_slow.set()
        assert fixating.wait(60)
        before = slow.status().frames, quiet.status().frames
        until(lambda: quiet.status().frames > before[1] + 10)
        assert slow.status().frames == before[0]
        released.set()
        until(lambda: slow.status().frames > before[0])
    assert slow.latest[0].stop_reason == "tau" and len(slow.latest[0].fixations) == 1


def test_the_scheduler_prefers_gain_and_starves_none():
    def doubtful(score):
        return Subject(progress=Answer(SimpleNamespace(stop_score=score), (), (), None))

    scheduler, served = Scheduler(), []
    wanting = {"busy": [doubtful(0.9), doubtful(0.1)], "sure": [doubtful(0.999)], "empty": []}
    for _ in range(70):
        camera, subject = scheduler.choose(wanting)
        scheduler.fixated(camera, wanting)
        served.append(camera)
        assert subject is wanting[camera][-1]
    assert Counter(served) == {"busy": 60, "sure": 10}
    assert scheduler.choose(wanting | {"empty": [new := Subject()]}) == ("empty", new)


def test_each_camera_keeps_its_own_tau_under_one_controller():
    def taus(budget):
        model, rules = RedSpotter().recognizer(), Reporting(whole_frame=True)
        each = [
            Camera(model, filmed(shot, 1, 10, every_frame=True), rules, tau, False, str(tau))
            for tau in (0.3, None)
        ]
        with Loop(each, budget) as loop:
            return {result.camera: result.tau for result in loop}

    assert taus(Budget()) == {"0.3": 0.3, "None": 0.5}
    assert taus(Budget(latency_ms=5000)) == {"0.3": 0.3, "None": 1}
    assert taus(Budget(latency_ms=1e-3)) == {"0.3": 0, "None": 0}
    assert TauRange(0.2, 0.6).matching(0.75, TauRange(0.5, 1)) == pytest.approx(0.4)


def test_power_first_saves_the_frames_that_tracking_would_not_read():
    with in_background(Loop(cameras(["shed", "gate"], loop=True), Budget(0.1))) as loop:
        until(lambda: loop.controller.period_s == pytest.approx(0.1 / 2))
        loop.change_budget({"power_w": None})
        until(lambda: loop.controller.period_s == pytest.approx(1 / 30 / 2))


def test_a_drawn_mask_hides_what_passes_and_outlasts_a_restart(tmp_path):
    with with_outputs(cameras(FILMS, every_frame=True), tmp_path) as loop:
        next(iter(loop))
        loop.draw_masks(loop.camera("gate"), [(0, 0.2, 1, 0.9)])
        with pytest.raises(FoveateError, match="within the picture"):
            loop.draw_masks(loop.camera("gate"), [(0, 0, 2, 1)])
        assert [event.camera for event in loop.events()] == ["yard"]
    with with_outputs(cameras(FILMS, every_frame=True), tmp_path) as loop:
        assert [event.camera for event in loop.events()] == ["yard"]


def test_a_cameras_outputs_add_to_the_boards(bundle, photos, tmp_path):
    own = foveate.CameraSettings(photos, outputs=foveate.Outputs(video=tmp_path / "b.mp4"))
    shared = foveate.Outputs(jsonl=tmp_path / "all")
    with foveate.run(bundle, {"a": photos, "b": own}, every_frame=True, outputs=shared) as loop:
        count = len(list(loop))
    assert len((tmp_path / "all").read_text().splitlines()) == count
    assert {one.name for one in tmp_path.iterdir()} == {"all", "b.mp4"}


def test_a_model_is_loaded_once_however_it_is_spelled(bundle, photos):
    other = foveate.CameraSettings(photos, f"{bundle}/../{bundle.name}", tau=0)
    with foveate.run(bundle, {"a": photos, "b": other}, tau=1, every_frame=True) as loop:
        first, second = loop.cameras
        assert first.recognizer is second.recognizer
        assert {(result.camera, result.tau) for result in loop} == {("a", 1), ("b", 0)}
    with pytest.raises(FoveateError, match="`mqtt` is for all cameras"):
        foveate.run(bundle, {"a": replace(other, outputs=foveate.Outputs(mqtt="broker"))})


@pytest.fixture
def site(bundle, photos, tmp_path):
    def site(text):
        text = f'bundle = "{bundle}"\n' + text.replace("PHOTOS", f'"{photos}/TEST"')
        (tmp_path / "site.toml").write_text(text, "utf-8-sig", newline="\r\n")
        return "run", f"--config={tmp_path / 'site.toml'}"

    return site


def test_a_cameras_table_wins_over_the_top_and_a_flag_over_both(cli, site, tmp_path):
    command = site(
        """every-frame = true\njsonl = "all.jsonl"\nvideo = "seen.mp4"\ntau = 1
        roi = [0, 0, 50, 50]
        [cameras."Front door"]\nSource = PHOTOS\ntau = 0
        [Cameras.yard]\nsource = PHOTOS\nroi = false\njsonl = "-"\nfps = 5"""
    )
    done = cli(*command, cwd=tmp_path)
    door, yard = (
        list(map(json.loads, text.splitlines()))
        for text in ((tmp_path / "all.jsonl").read_text(), done.stdout)
    )
    assert {(r["camera"], r["tau"]) for r in door} == {("Front door", 0)} and len(door) == 18
    assert {(r["camera"], r["tau"]) for r in yard} == {("yard", 1)}
    assert max(edge for r in yard for box in r["fixations"] for edge in box) > 50
    assert {one.name for one in tmp_path.glob("*.mp4")} == {"seen-Front door.mp4", "seen-yard.mp4"}
    lines = cli(*command, "--tau=0.25", "--jsonl=-", cwd=tmp_path).stdout.splitlines()
    assert len(lines) == 36 and {json.loads(line)["tau"] for line in lines} == {0.25}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[cameras.a]\nfps = 3", r"\[cameras.a\] .* has no source"),
        ("[cameras.a]\nsource = 0\npower = '7W'", "'power', which is for all cameras"),
        ("[cameras.a]\nsource = 0\nrotation = 3", "cameras.a.*Did you mean 'rotate'"),
        ("[cameras.a]\nsource = PHOTOS\nfps = 'fast'", "Camera a: fps: .*valid"),
        ("[cameras.a]\nsource = 'nowhere.mp4'", "Camera a: nowhere.mp4 does not exist"),
        ("[cameras.a]\nsource = 0\n[cameras.A]\nsource = 1", "names that differ more"),
        ("source = 0\n[cameras.a]\nsource = 1", "needs no source"),
        ("[[cameras]]\nsource = 0", "give each camera a table"),
        ("[camera.a]\nsource = 0", r"as in \[cameras.gate\]"),
        ("".join(f"[cameras.c{n}]\nsource = 0\n" for n in range(33)), "1 to 32 cameras"),
    ],
    ids=range(10),
)
def test_a_wrong_table_gets_one_line_that_names_it(cli, site, text, words):
    (line,) = (done := cli(*site(text))).stderr.splitlines()
    assert done.returncode == 1 and re.search(words, line)


def test_commands_name_the_cameras_and_processes_say_that_they_share(cli, site, bundle, photos):
    dead = f"rtsp://me:hunter22@127.0.0.1:{free_port()}/a"
    tables = f"[cameras.gate]\nsource = PHOTOS\nloop = true\n[cameras.shed]\nsource = '{dead}'"
    program = sys.executable, "-m", "foveate"
    with started(*program, *site(tables)):
        text = until(lambda: "down" in (out := cli("status").stdout) and out)
        assert re.search(r"camera +gate.*camera +shed.*seeing +down", text, re.S)
        assert "hunter22" not in text
        assert cli("budget", "set", "--power=90W").stdout.endswith("90 W, shared by gate, shed\n")
        assert re.search(r"ok +camera gate.*FAIL +camera shed", cli("doctor").stdout, re.S)
        assert "There are: gate, shed" in cli("budget", "clear", "--camera=pond").stderr
        second = "run", bundle, photos, "--loop", "--name=pond"
        with started(*program, *second, stderr=subprocess.PIPE, text=True) as process:
            assert "also runs gate, shed" in process.stderr.readline()
            assert "pond (pid" in cli("status").stderr
            shown = cli("budget", "show", "--camera=GATE")
            assert "90 W" in shown.stdout and "also runs pond" in shown.stderr
