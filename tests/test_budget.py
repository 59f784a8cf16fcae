import os
import re

import pytest

from foveate import Budget, FoveateError
from foveate.edge.control.instructions import Instructions
from foveate.edge.units import DURATION, SIZE


@pytest.mark.parametrize("text", ["7W", "7 w", "7000mW", "7", " 7.0 Watts "])
def test_spellings_of_seven_watts(text):
    assert Budget.parse(power=text) == Budget(power_w=7)


def test_other_units():
    assert Budget.parse(None, "0.033s", "100", "80 °C") == Budget(None, 33, 100, 80)
    for spelling in ("2min", "120 seconds", "2 Minutes", "120000 milliseconds"):
        assert DURATION.parse(spelling) == 120
    assert (DURATION.parse("2 hours"), DURATION.parse("1 day")) == (7200, 86400)
    assert (SIZE.parse("1GiB"), SIZE.parse("2 gigabytes")) == (1073.741824, 2000)
    assert Budget.parse(max_temp="80 degrees C", latency="33 msec") == Budget(None, 33, None, 80)


@pytest.mark.parametrize(
    "text", ["7 watts?", "", "-7", "0", "nan", "inf", "7ms", "7,5", "7 5", "9" * 400]
)
def test_anything_else_is_refused(text):
    with pytest.raises(FoveateError, match="power"):
        Budget.parse(power=text)


def test_python_callers_are_checked_too():
    with pytest.raises(FoveateError):
        Budget(latency_ms=float("nan"))


@pytest.fixture
def start(tmp_path):
    """As a loop starts, with a power limit from a flag or from a config."""
    (config := tmp_path / "site.toml").touch()

    def start(flag=None, configured=None):
        configs = {"power_w": config} if configured else {}
        instructions = Instructions(Budget(flag or configured), configs, tmp_path)
        instructions.forget_the_overruled()
        return instructions

    return start


@pytest.mark.parametrize("way", ["flag", "configured"])
def test_the_newer_instruction_wins(start, way):
    start().change(dict.fromkeys(Budget.__struct_fields__))
    assert start(**{way: 7}).budget() == Budget(7)
    start(**{way: 7}).change({"power_w": 5})
    found = [start(**{way: watts}).budget().power_w for watts in (7, 7, 6, 7)]
    assert found == [5, 5, 6, 7]


def test_a_cleared_limit_yields_to_a_flag_and_to_a_config_that_is_deployed_again(start):
    start(flag=7).change({"power_w": None})
    assert start(flag=7).origins() == {"power": "--power"}
    start(configured=7).change({"power_w": None, "latency_ms": 20})
    again = start(configured=7)
    assert again.budget() == Budget(latency_ms=20)
    assert re.fullmatch(r"cleared live on [-\d]+ [:\d]+", again.origins()["power"])
    again.restore_configured()
    assert start(configured=7).budget() == Budget(7, 20)
    assert again.origins()["power"] == "the config site.toml"


@pytest.mark.parametrize(("saved_at", "watts"), [(0, 7), (2**33, None)])
def test_a_budget_that_an_earlier_release_saved_opens(start, tmp_path, saved_at, watts):
    saved = '{"foveate_format": 1, "changes": {"power_w": null, "latency_ms": 20}}'
    (tmp_path / "budget.json").write_text(saved)
    os.utime(tmp_path / "budget.json", (saved_at, saved_at))
    assert start(configured=7).budget() == Budget(watts, 20)
