import collections
import shutil
import unicodedata

import pytest
from synthetic import write_colours

from foveate import FoveateError
from foveate.models import dataset, labelling


def test_splits_and_classes_are_matched_by_name_in_any_spelling(tmp_path):
    write_colours(tmp_path / "TRAIN", 4)
    write_colours(tmp_path / "test", 9)
    valid = write_colours(tmp_path / "Valid", 1, seed=1)
    shutil.rmtree(valid / "2")
    (valid / "Grünfink").rename(valid / unicodedata.normalize("NFD", "GRÜNFINK"))
    shutil.copytree(valid, tmp_path / "__MACOSX")
    shutil.copytree(valid / "10", tmp_path / "TRAIN" / ".ipynb_checkpoints")
    data = dataset.labelled(tmp_path, seed=0)
    assert data.labels == ["2", "10", "Grünfink"]
    assert len(data.samples) == 12
    assert sorted(sample.label for sample in data.validation) == [1, 2]
    assert len(labelling.evaluation_samples(tmp_path, data.labels, [])[0]) == 27


def test_a_class_may_be_called_train(tmp_path):
    (write_colours(tmp_path, 4) / "2").rename(tmp_path / "train")
    assert dataset.labelled(tmp_path, 0).labels == ["10", "Grünfink", "train"]


def test_corrupt_images_and_empty_classes_are_named_and_left_out(tmp_path, caplog):
    write_colours(tmp_path, 4)
    for folder in ("empty", "hopeless"):
        (tmp_path / folder).mkdir()
    for name in ("2/bad.jpg", "hopeless/worse.png"):
        (tmp_path / name).write_text("no")
    data = dataset.labelled(tmp_path, 0)
    assert (len(data.labels), len(data.samples)) == (3, 12)
    assert all(name in caplog.text for name in ("bad.jpg", "empty", "worse.png", "none of its"))


def test_the_split_is_stratified_and_keeps_rare_classes_in_training(tmp_path):
    write_colours(tmp_path, 10)
    for path in sorted((tmp_path / "Grünfink").iterdir())[1:]:
        path.unlink()
    for extra in "abcde":
        shutil.copytree(tmp_path / "Grünfink", tmp_path / extra)
    data = dataset.labelled(tmp_path, 0).with_validation()
    assert collections.Counter(data.labels[s.label] for s in data.validation) == {"2": 2, "10": 2}
    assert not set(data.samples) & set(data.validation)


@pytest.mark.parametrize(
    ("source", "copy", "words"),
    [
        ("train/Grünfink", "train/grünfink", "same class"),
        ("train", "Training", "same split"),
        ("train/2", "robins", "not a split"),
        ("train/2", "val/robins", "no class named 'robins'"),
    ],
)
def test_an_ambiguous_layout_is_named(tmp_path, source, copy, words):
    write_colours(tmp_path / "train", 4)
    shutil.copytree(tmp_path / source, tmp_path / copy)
    with pytest.raises(FoveateError, match=words):
        dataset.labelled(tmp_path, 0)


def test_a_test_split_is_never_fitted_on(tmp_path):
    write_colours(tmp_path / "test", 4)
    with pytest.raises(FoveateError, match="no `train` folder"):
        dataset.unlabelled_paths(tmp_path, tmp_path)


def test_a_checkpoint_saved_among_the_photos_is_not_a_class(tmp_path):
    shutil.copytree(write_colours(tmp_path, 4) / "2", tmp_path / "model")
    (tmp_path / "model" / "checkpoint.json").touch()
    assert dataset.labelled(tmp_path, 0).labels == ["2", "10", "Grünfink"]
    assert len(dataset.unlabelled_paths(tmp_path, tmp_path)) == 12


def test_a_test_split_need_not_be_labelled(tmp_path):
    write_colours(tmp_path / "train", 4)
    shutil.copytree(tmp_path / "train" / "2", tmp_path / "test")
    (note,) = dataset.labelled(tmp_path, 0).notes
    assert "two splits" in note
