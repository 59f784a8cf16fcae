"""`review`: its ranking, its folders, and its page in a real browser."""

import re
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect
from test_sort import card, run  # noqa: F401

from foveate import FoveateError
from foveate.edge.files import checksum
from foveate.models import folders
from foveate.models.review import items
from foveate.models.review.corrections import Corrections
from foveate.models.review.ranking import Ranking

LABEL = "<img src=x onerror=\"document.title='hacked'\">"


def item(key, guess, confidence, direction, burst=None):
    facts = guess, confidence, {guess: confidence}, np.eye(8)[direction], None
    return items.Item(key, None, None, burst or key, *facts)


def test_the_most_instructive_group_comes_first_and_look_alikes_come_together():
    listed = [
        item("sure", "deer", 0.99, 0),
        item("unsure", "deer", 0.3, 1),
        item("its twin", "deer", 0.5, 1),
        item("a twin of another guess", "fox", 0.4, 1),
        item("unlike any", "fox", 0.6, 2),
    ]
    answers = {}
    ranking = Ranking(listed, answers)
    assert ranking.next_group() == [1, 2]
    answers |= {"unsure": "hog", "its twin": "hog"}
    assert ranking.next_group() == [4]  # the third twin would now teach little
    assert ranking.suggestions([3])[0] == "hog"
    ranking.skip([4])
    assert ranking.next_group() == [0]
    answers.clear()
    assert ranking.next_group() == [1, 2] and ranking.suggestions([3]) == ["fox"]


@pytest.fixture
def sorted_card(card, tmp_path):  # noqa: F811
    run(card, tmp_path / "sorted", labels=["none", LABEL, "blue", "green"])
    return tmp_path / "sorted"


def test_answers_join_the_folders_that_are_there(sorted_card, tmp_path):
    found, about = items.of_sorted(sorted_card, tmp_path)
    for name, one in (("Train/Blue", found[0]), ("Train/Empty", found[1]), ("test/Blue", found[2])):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / "photos" / name / "mine.jpg").write_bytes(one.path.read_bytes())
    saved = Corrections(tmp_path / "photos", about.labels, found)
    assert saved.answers == {found[0].key: "blue", found[1].key: "Empty"}
    assert saved.save(found[3:4], " BLUE ")[0].parent == tmp_path / "photos/Train/Blue"
    assert saved.save(found[4:5], "none")[0].parent.name == "Empty"
    for name in ("", "../up", ".hidden", "uncertain", "Test", "x" * 200):
        with pytest.raises(FoveateError):
            saved.save(found[5:6], name)
    found[6].path.unlink()
    with pytest.raises(FoveateError, match="Nothing was saved"):
        saved.save(found[5:7], "hog")
    assert sorted(folders.find_classes(saved.folder)) == ["Blue", "Empty"]
    assert Corrections(tmp_path / "photos", about.labels, found[:6]).answers == saved.answers
    with pytest.raises(FoveateError, match="another command's output"):
        Corrections(sorted_card, about.labels, found[:6])


@contextmanager
def reviewing(*arguments, **options):
    command = [sys.executable, "-m", "foveate", "review", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
        assert process.wait() == 0


def test_one_key_labels_many_and_can_be_undone(page, sorted_card, card, tmp_path):  # noqa: F811
    photos, tiles, reply = tmp_path / "photos", page.locator(".tile"), page.locator("#reply")
    with reviewing(sorted_card, "--out", photos) as link:
        assert page.request.get(link.replace("/?token=", "/group?t=")).status == 401
        page.goto(link)
        expect(tiles).to_have_count(3)
        expect(tiles.locator("img").first).not_to_have_js_property("naturalWidth", 0)
        expect(page.locator("#answers")).to_contain_text(LABEL)
        page.keyboard.press("1")
        expect(reply).to_contain_text("Saved 3 pictures")
        assert len(list(photos.glob("*/*"))) == 3
        page.keyboard.press("u")
        expect(reply).to_have_text("Undone.")
        assert list(photos.iterdir()) == []

        tiles.first.click()
        page.keyboard.press("n")
        page.keyboard.type("a/b\n")
        expect(reply).to_contain_text("A class is a folder")
        page.fill("[name=label]", "Wild hog")
        page.keyboard.press("Enter")
        expect(page.locator("#counts li")).to_have_text(["Wild hog2"])
        originals = set(map(checksum, card.glob("*/*")))
        assert len(set(map(checksum, (photos / "Wild hog").iterdir())) & originals) == 2
    page.keyboard.press("0")
    expect(reply).to_have_text("foveate does not answer.")

    with reviewing(sorted_card, "--out", photos) as link:
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(link)
        expect(about := page.locator("#about")).to_have_text("2 of 10 pictures answered")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        while not (before := about.inner_text()).startswith("10"):
            page.keyboard.press("0")
            expect(about).not_to_have_text(before)
        expect(page.locator("#question")).to_have_text("All are answered.")
    assert page.title() == "foveate review" and not re.search("token", page.url)
    assert {n: len(paths) for n, paths in folders.find_classes(photos).items()} == {
        "none": 8,
        "Wild hog": 2,
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "Give a sorted folder"), (["."], "not made by"), ([".", "--host=pole"], "not both")],
)
def test_it_says_what_it_needs(cli, tmp_path, arguments, words):
    done = cli("review", *arguments, cwd=tmp_path)
    assert done.returncode == 1 and words in done.stderr and list(tmp_path.iterdir()) == []
