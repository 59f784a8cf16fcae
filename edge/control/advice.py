"""What a user should know about the limits in force. The commands and the page say the same."""

from foveate.edge.control.budget import LIMITS
from foveate.edge.records import Status

SHARING = (
    "Each process counts a whole budget as its own. "
    "To share one, put the cameras in one config, as [cameras.NAME] tables."
)


def out_of_reach(status: Status) -> dict[str, str]:
    """By each limit's name."""
    found = {
        name: f"The {name} budget is impossible here: the nearest possible is {nearest:.1f} "
        f"{LIMITS[name][2]}. The loop runs as close to it as it can."
        for name, nearest in status.impossible.items()
    }
    if status.budget.max_temp_c and status.temperature_c is None:
        found["max-temp"] = "No temperature can be read here, so the max-temp budget does nothing."
    return found


def sharing(others: list[str]) -> str:
    return f"This board also runs {'; '.join(others)}. {SHARING}"


def advice(status: Status) -> list[str]:
    lines = list(out_of_reach(status).values())
    if mode := status.suggested_power_mode:
        lines.append(f"The nvpmodel mode {mode} fits this budget. foveate does not switch modes.")
    return lines + [sharing(status.other_loops)] * bool(status.other_loops)
