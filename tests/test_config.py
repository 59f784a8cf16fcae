import json
import os

import numpy as np
import pytest

from foveate import FoveateError
from foveate.edge.config import read_config


def test_a_config_file_has_the_flags_names_and_flags_win(cli, bundle, photos, tmp_path):
    text = f'''bundle = "{bundle}"\nSource = "{photos}/TEST"\n\nevery-frame = true\npower = 900
        max_temp = "70C"\nlatency = "1s"\nroi = [10, 20, 150, 110]
        mask = [[0, 0, 12, 24], "140,100,999,999"]\nignore = "10"\ntau = 1\njsonl = "-"'''
    (tmp_path / "site.toml").write_text(text, "utf-8-sig", newline="\r\n")
    done = cli("run", "--config", tmp_path / "site.toml", "--latency=2s")
    results = list(map(json.loads, done.stdout.splitlines()))
    assert results[0]["budget"] == {"power_w": 900, "latency_ms": 2000, "max_temp_c": 70}
    boxes = np.concatenate([result["fixations"] for result in results])
    assert (
        len(results) == 18
        and (boxes[:, :2] >= (10, 20)).all()
        and (boxes[:, 2:] <= (150, 110)).all()
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("maxtemp = 3", "Did you mean 'max-temp'"),
        ("power = 7W", "Text needs quotes"),
        ("[budget]\npower = 7", "top level"),
        ("max-temp = 1\nMAX_TEMP = 2", "twice"),
    ],
)
def test_a_wrong_config_names_the_cause(tmp_path, text, words):
    (tmp_path / "site.toml").write_text(text)
    with pytest.raises(FoveateError, match=words):
        read_config(tmp_path / "site.toml", ["power", "max_temp"])


@pytest.fixture
def run_with(cli, bundle, photos, tmp_path):
    def run_with(text):
        (tmp_path / "site.toml").write_text(f"every-frame = true\n{text}")
        told = os.environ | {"HOME": str(tmp_path / "home"), "WATTS": "900 watts"}
        return cli("run", bundle, photos / "TEST", "--config=site.toml", cwd=tmp_path, env=told)

    return run_with


def test_paths_mean_what_they_would_in_a_shell_and_false_is_off(run_with, tmp_path):
    done = run_with(
        """jsonl = "~/frames.jsonl"\nsnapshots = "${HOME}/seen"\nsave-uncertain = "$HOME/unsure"
        events = false\nvideo = ""\nmqtt = "off"\npower = "${WATTS}"\nduration = "2 hours"
        quota = "1GiB\""""
    )
    assert done.returncode == 0, done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"home", "site.toml"}
    assert {path.name for path in tmp_path.glob("home/*")} == {"frames.jsonl", "seen", "unsure"}
    assert '"power_w":900' in (tmp_path / "home/frames.jsonl").read_text()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("events = true", 'as in events = "events.jsonl"'),
        ('events = ["a", "b"]', "needs a value"),
        ('events = "${NOWHERE}/a"', "NOWHERE is not set"),
        ('events = "knot"', "leads back to itself"),
        ('snapshots = "knot/seen"', "leads back to itself"),
    ],
)
def test_a_path_that_cannot_be_meant_gets_one_line(run_with, tmp_path, text, words):
    (tmp_path / "knot").symlink_to("knot")
    (line,) = (done := run_with(text)).stderr.splitlines()
    assert done.returncode == 1 and words in line
