import csv
import io
import json
import os
import sqlite3
import time
from datetime import datetime

import numpy as np
import pytest
from fakes import AWKWARD_LABELS, NOON, ColourReader, filmed, visit, visiting, with_outputs
from scenes import shot
from servers import free_port

from foveate import FoveateError
from foveate.cli.visits import moment
from foveate.edge.camera import Camera
from foveate.edge.history.store import History, Pictures
from foveate.edge.images import read_image
from foveate.edge.records import Event


@pytest.fixture
def visits(cli, tmp_path):
    history = History(tmp_path / "history.sqlite", 1e9)
    for hours, label, camera in (
        (0, "fox", "gate"),
        (1, "Élan", "yard"),
        (11, "fox", "yard"),
        (24, "=cmd|'/C calc'!A0", "gate"),
    ):
        history.add(visit(NOON + 3600 * hours, label, camera, 0.6 + hours / 100), None, [])
    history.add(Event(event="camera_down", time=NOON, camera="gate", reason="x"), None, [])

    def visits(*flags):
        told = os.environ | {"TZ": "IST-5:30"}
        return cli("visits", "--state-dir", tmp_path, *flags, env=told)

    return visits


@pytest.mark.parametrize(
    ("flags", "hours"),
    [
        ([], [0, 1, 11, 24]),
        (["--label=FOX", "--label=élan", "--camera=Yard"], [1, 11]),
        (["--until=2027-01-15"], [0, 1]),
        (["--since=2027-01-15 18:00", "--until=2027-01-16T12:00Z"], [1, 11]),
        (["--min-confidence=0.7", "-n1"], [24]),
    ],
)
def test_visits_are_filtered_in_local_time(visits, flags, hours):
    found = map(json.loads, visits("--json", *flags).stdout.splitlines())
    assert [(one["start"] - NOON) / 3600 for one in found] == hours


def test_visits_as_a_table_as_csv_and_counted(visits):
    assert (
        " ".join(visits().stdout.splitlines()[1].split()) == "2027-01-15 17:30:00 gate fox 60% 2.0"
    )
    rows = list(csv.DictReader(io.StringIO(visits("--csv").stdout)))
    assert [row["label"] for row in rows] == ["fox", "Élan", "fox", "'=cmd|'/C calc'!A0"]
    assert visits("--by=day", "--csv").stdout.split() == [
        "day,visits",
        "2027-01-15,2",
        "2027-01-16,2",
    ]
    assert json.loads(visits("--count", "--json").stdout.split("\n")[0]) == {
        "label": "fox",
        "visits": 2,
    }
    assert visits("--by=camera,hour", "--label=fox").stdout.split()[3:] == (
        ["yard", "04", "1", "gate", "17", "1", "total", "2"]
    )
    assert "No visit has the label 'fax'. There are: " in visits("--label=fax").stderr
    assert visits("--since=3").returncode == visits("--by=week").returncode == 1


def test_times_as_people_type_them():
    today = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    assert moment(" Today") == today == moment("yesterday", end_of_day=True)
    assert moment("2 hours ago") == pytest.approx(time.time() - 7200, abs=60)
    assert moment("2027/01/15 12:00+00:00") == NOON


@pytest.mark.parametrize("label", AWKWARD_LABELS[:3] + AWKWARD_LABELS[-1:])
def test_a_runs_visits_and_pictures_are_there_after_it(cli, label, tmp_path):
    with visiting(label, state=tmp_path) as loop:
        (event,) = loop.events()
    done = cli("visits", f"--state-dir={tmp_path}", "--json", "--save", tmp_path / "out")
    assert [json.loads(done.stdout)[key] for key in ("id", "label")] == [event.id, label]
    (picture,) = (tmp_path / "out").glob("*/*.jpg")
    assert np.abs(read_image(picture).astype(int) - event.picture).mean() < 5
    assert not (tmp_path / "history.sqlite").stat().st_mode & 0o007


def test_the_command_keeps_a_history_unless_told_not_to(cli, bundle, photos, tmp_path):
    told = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    run = "run", bundle, photos / "TEST", "--every-frame", "--smoothing=0.2s", "--events=-"
    assert cli(*run, "--no-history", env=told).stdout and not list(tmp_path.iterdir())
    assert "no history yet" in cli("visits", env=told).stderr
    events = cli(*run, env=told).stdout + cli(*run, "--name=other", env=told).stdout
    assert sorted(cli("visits", "--json", env=told).stdout.split("\n")) == sorted(
        events.split("\n")
    )


def test_nothing_is_written_while_nothing_happens(tmp_path):
    def written():
        return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in tmp_path.iterdir()}

    receivers = {"mqtt": f"127.0.0.1:{free_port()}", "webhook": f"http://127.0.0.1:{free_port()}"}
    with visiting("wren", state=tmp_path, **receivers) as loop:
        list(loop)
    before = written()
    empty = Camera(ColourReader().recognizer(), filmed(shot, 1, 10))
    with with_outputs([empty], tmp_path, **receivers) as loop:  # and its retries fail meanwhile
        list(loop)
    assert written() == before


def test_the_quota_takes_old_pictures_before_any_visit(tmp_path):
    def kept():
        with history.opened() as database:
            sql = "SELECT count(*), min(number), (SELECT count(*) FROM pictures) FROM events"
            return database.execute(sql).fetchone()

    history, pictures = History(tmp_path / "h", 400_000), Pictures(bytes(2000), bytes(30_000))
    with history.opened() as database:
        database.execute("PRAGMA synchronous = OFF")
    for number in range(1, 1001):
        history.add(visit(number), pictures, [])
        assert history.path.stat().st_size <= 400_000
        if number == 100:
            assert kept()[:2] == (100, 1) and 8 <= kept()[2] <= 12
    assert 300 < kept()[0] < 400 and kept()[2] > 3
    History(history.path, 100_000).add(visit(1001), pictures, [])
    assert history.path.stat().st_size <= 100_000 and kept()[0] > 20


def test_a_damaged_history_is_set_aside_and_anothers_file_is_left_alone(tmp_path, warnings):
    (tmp_path / "history.sqlite").write_bytes(b"rubbish" * 999)
    with visiting("wren", state=tmp_path) as loop:
        list(loop)
    assert loop.history and len(list(tmp_path.glob("*.damaged-*"))) == 1 and not loop.incomplete
    (tmp_path / "notes.txt").write_text("my notes" * 99)
    sqlite3.connect(tmp_path / "shop.db").executescript(
        "CREATE TABLE orders (id)"
    ).connection.close()
    for theirs in (tmp_path / "notes.txt", tmp_path / "shop.db"):
        content = theirs.read_bytes()
        with pytest.raises(FoveateError, match="Cannot keep the history"):
            visiting("wren", history=theirs)
        assert theirs.read_bytes() == content
    sqlite3.connect(loop.history).execute("PRAGMA user_version = 2").connection.close()
    assert History(loop.history, 1e6).path is None and "Upgrade foveate" in warnings.text
