"""`sort`, with a fake model on generated cards, and with a real one through the command."""

import csv
import os
import shutil
import signal
import subprocess
import sys
from datetime import datetime, timedelta

import numpy as np
import pytest
from fakes import ColourReader
from PIL import ExifTags
from PIL import Image as pil
from servers import until
from synthetic import burst, site, write_colours, write_video

from foveate import FoveateError, Reporting
from foveate.edge.files import checksum
from foveate.models.sorting import change, job, pooling
from foveate.models.sorting.bursts import LONGEST, find_bursts
from foveate.models.sorting.journal import About
from foveate.models.sorting.looking import Look

RED, BLUE = (230, 30, 30), (30, 30, 230)
DAWN = datetime(2027, 3, 1, 6)


def grey_site(rng):
    return site(rng, 320, 240)[..., :1].repeat(3, 2)


def shoot(path, frame, time=None):
    tags = pil.Exif()
    tags.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = 51.0, 28.0, 38.1234
    if time:
        stamp = time.strftime("%Y:%m:%d %H:%M:%S")
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = stamp
    path.parent.mkdir(parents=True, exist_ok=True)
    pil.fromarray(frame).save(path, quality=95, exif=tags)


def passing(background, colour, rng):
    """Three frames of something too small for the fake's view of the whole, then two of none."""
    frames = [background + rng.integers(3, size=background.shape, dtype=np.uint8) for _ in range(5)]
    for step, frame in enumerate(frames[:3]):
        frame[30:54, 20 + 60 * step :][:, :24] = colour
    return frames


@pytest.fixture
def card(tmp_path):
    rng = np.random.default_rng(0)
    background = grey_site(rng)
    for day, colour in enumerate((RED, BLUE)):
        for step, frame in enumerate(passing(background, colour, rng)):
            path = tmp_path / f"card/10{day}MEDIA/IMG_000{step}.JPG"
            shoot(path, frame, DAWN + timedelta(day, step))
    return tmp_path / "card"


def run(card, out, reader=None, labels=None, links=False, identity="one"):
    recognizer = (reader or ColourReader()).recognizer()
    recognizer.labels[:] = labels or recognizer.labels
    job.check_folders(card, out)
    about = About(b"fake", identity, recognizer.labels)
    return job.sort(recognizer, about, card, out, Reporting(), 1, links)


def table(out, name="results.csv"):
    with (out / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {p: (checksum(p), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def test_a_burst_shows_what_its_single_frames_do_not(card, tmp_path):
    before, out = contents(card), tmp_path / "out"
    single = ColourReader().recognizer()
    assert {single.classify(path).label for path in before} == {"none"}
    run(card, out)
    rows = table(out)
    assert [row["label"] for row in rows] == [
        *["red"] * 3,
        "none",
        "none",
        *["blue"] * 3,
        "none",
        "none",
    ]
    assert [row["burst"] for row in rows] == ["1"] * 5 + ["2"] * 5
    assert rows[6]["time"] == "2027-03-02 06:00:01"
    assert all(checksum(out / row["copy"]) == before[card / row["path"]][0] for row in rows)
    assert len(list((out / "none").iterdir())) == 4  # two of each name
    assert {"day": "2027-03-02", "label": "blue", "files": "3", "bursts": "1"} in table(
        out, "counts.csv"
    )
    assert contents(card) == before and "38.12" not in (out / "results.csv").read_text()


def test_videos_duplicates_and_damaged_files(card, tmp_path):
    rng = np.random.default_rng(1)
    background = grey_site(rng)
    frames = [background] * 30 + passing(background, BLUE, rng) + [background] * 20
    write_video(card / "clip.AVI", frames, fps=2)
    shutil.copy(card / "100MEDIA/IMG_0000.JPG", card / "again.jpg")
    (card / "broken.jpg").write_bytes(b"\xff\xd8 no picture")
    found = run(card, tmp_path / "out")
    rows = {os.path.basename(row["path"]): row for row in table(tmp_path / "out")}  # noqa: PTH119
    assert (
        rows["clip.AVI"]["copy"] == "blue/clip.AVI"
        and 15 <= float(rows["clip.AVI"]["offset_s"]) <= 16
    )
    assert rows["again.jpg"]["label"] == "red" and rows["again.jpg"]["duplicate_of"].endswith(
        "0000.JPG"
    )
    assert found.duplicates == 1 and sum(count.files for count in found.counts) == 11
    assert "damaged" in rows["broken.jpg"]["error"] and len(found.errors) == 1
    (card / "broken.jpg").unlink()
    assert run(card, tmp_path / "out").errors == []


def test_labels_and_names_stay_text(card, tmp_path):
    (card / "100MEDIA/IMG_0000.JPG").rename(card / os.fsdecode(b"=cmd\xff,\n.jpg"))
    run(card, out := tmp_path / "out", labels=["none", "=1+1", "../up", "green"])
    assert {row["label"] for row in table(out)} == {"'=1+1", "../up", "none"}
    assert {row["label"] for row in table(out, "counts.csv")} == {"'=1+1", "../up", "none"}
    assert not any(cell.startswith("=") for row in table(out) for cell in row.values())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["card", "out"]


def test_a_second_run_reads_only_what_is_new_and_deletes_nothing(card, tmp_path):
    run(card, out := card / "sorted")
    copies, reader = contents(out / "red"), ColourReader()
    (out / "blue/IMG_0000.JPG").unlink()
    run(card, out, reader)
    assert reader.calls == [] and not (out / "blue/IMG_0000.JPG").exists()
    for folder in card.glob("*MEDIA"):  # the card is wiped, and used again
        shutil.rmtree(folder)
    shoot(card / "100MEDIA/IMG_0000.JPG", np.full((240, 320, 3), RED, np.uint8))
    run(card, out, reader)
    assert reader.calls.count("glance") == 1 and len(table(out)) == 11
    assert contents(out / "red").items() > copies.items()
    run(card, out, labels=["none", "fox", "blue", "green"], identity="two")
    assert len(list((out / "fox").iterdir())) == 4 and not (out / "red").exists()


def test_links_in_place_of_copies(card, tmp_path):
    run(card, out := tmp_path / "out", links=True)
    assert (out / "red/IMG_0001.JPG").readlink() == card / "100MEDIA/IMG_0001.JPG"


def test_folders_that_would_come_to_harm_are_refused(card, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    for source, out, words in (
        (card, card, "lies within"),
        (card / "100MEDIA", card, "lies within"),
        (card, card / "100MEDIA", "not made by `sort`"),
        (tmp_path / "empty", tmp_path / "out", "no photos"),
        (tmp_path / "absent", tmp_path / "out", "not a folder"),
    ):
        with pytest.raises(FoveateError, match=words):
            run(source, out)
    assert not (tmp_path / "out").exists()
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10))
    with pytest.raises(FoveateError, match="--link"):
        run(card, tmp_path / "out")


def test_bursts_by_time_and_without_it():
    rng = np.random.default_rng(0)
    here, there = site(rng), site(rng)
    views = [change.view_of(f) for place in (here, there) for f in burst(place, rng, frames=4)]
    in_turn = [views[n] for n in (0, 4, 1, 5, 2, 6, 3, 7)]  # two cameras at once
    for times in ([None] * 8, [DAWN] * 8):
        assert find_bursts(in_turn, times) == [[0, 2, 4, 6], [1, 3, 5, 7]]
    times = [DAWN + timedelta(seconds=s) for s in (0, 1, 600, 601)]
    assert find_bursts(views[:4], times) == [[0, 1], [2, 3]]
    lapse = find_bursts(views[:1] * 130, [DAWN + timedelta(seconds=10 * n) for n in range(130)])
    assert max(map(len, lapse)) <= LONGEST and sum(lapse, []) == list(range(130))  # noqa: RUF017


def test_no_block_of_files_cuts_a_burst(card, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "BLOCK", 7)
    run(card, tmp_path / "out")
    assert [row["burst"] for row in table(tmp_path / "out")] == ["1"] * 5 + ["2"] * 5


def answers(*rows):
    seen = [pooling.Sighting(Look(np.array(row), np.zeros(1)), None, 3.0) for row in rows]
    return np.array([look.probabilities for look in pooling.pooled(seen, None)])


def test_unsure_frames_follow_their_burst_and_sure_ones_do_not():
    found = answers(*[[0.8, 0.1, 0.1]] * 4, [0.3, 0.4, 0.3], [0.001, 0.001, 0.998])
    assert found.argmax(1).tolist() == [0, 0, 0, 0, 0, 2]
    assert found[0, 0] < 0.9  # four like frames are not four witnesses
    assert answers([0.1, 0.2, 0.05])[0] == pytest.approx([0.1, 0.2, 0.05], abs=1e-3)


def test_an_animal_that_stands_still_is_not_called_empty():
    def emptiness(chances):
        still = pooling.Sighting(Look(np.array(chances), np.zeros(1)), None, 0.2)
        return pooling.pooled([still] * 3, 0)[0].probabilities[0]

    assert emptiness([0.02, 0.98]) < 0.5 < emptiness([0.3, 0.7])


def test_a_killed_run_resumes(cli, bundle, tmp_path):
    card, out = write_colours(tmp_path / "card", 100, seed=5), tmp_path / "out"
    command = [sys.executable, "-m", "foveate", "sort", bundle, card, "--out", out]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as first:
        next(line for line in first.stderr if line.startswith(b"Reading"))
        first.send_signal(signal.SIGSTOP)
        assert "Another `sort`" in cli(*command[3:]).stderr
        first.send_signal(signal.SIGCONT)
        until(lambda: any(out.glob("*/*.png")))
        first.kill()
    done = cli(*command[3:])
    assert done.returncode == 0 and "foveate review" in done.stderr
    copies = [path for path in out.glob("*/*") if not path.name.startswith(".")]
    assert sorted(map(checksum, copies)) == sorted(map(checksum, card.glob("*/*")))
    right = [f"/{row['label']}/" in row["path"] for row in table(out)]
    assert len(right) == 300 and np.mean(right) > 0.9
