import pytest

from foveate import Budget, FoveateError
from foveate.edge.units import DURATION


@pytest.mark.parametrize("text", ["7W", "7 w", "7000mW", "7", " 7.0 Watts "])
def test_spellings_of_seven_watts(text):
    assert Budget.parse(power=text) == Budget(power_w=7)


def test_other_units():
    assert Budget.parse(None, "0.033s", "100", "80 °C") == Budget(None, 33, 100, 80)
    assert DURATION.parse("2min") == 120


@pytest.mark.parametrize("text", ["7 watts?", "", "-7", "0", "nan", "inf", "7ms", "7,5", "9" * 400])
def test_anything_else_is_refused(text):
    with pytest.raises(FoveateError, match="power"):
        Budget.parse(power=text)


def test_python_callers_are_checked_too():
    with pytest.raises(FoveateError):
        Budget(latency_ms=float("nan"))
