import math

import numpy as np
import pytest
from simulation import World, generated_trace, table_of

from foveate import Budget

EASY = generated_trace(np.random.default_rng(0), 4000, hardness=0.5)
HARD = generated_trace(np.random.default_rng(1), 4000, hardness=1.5)
TABLE = table_of(EASY)


def world(budget, seed=0, **options):
    made = World(np.random.default_rng(seed), EASY, TABLE, **options)
    made.controller.set_budget(budget)
    return made


def errors_after(world, column, limit, seconds=25):
    start = world.now
    world.run(seconds)
    return np.abs(world.window_means(column, start + 5) / limit - 1).max()


def test_latency_holds_through_steps_harder_scenes_and_a_slower_machine():
    board = world(Budget())
    for limit in (8, 5, 14):
        board.controller.set_budget(Budget(latency_ms=limit))
        assert errors_after(board, "latency", limit) < 0.05
    board.trace = HARD
    assert errors_after(board, "latency", 14) < 0.05
    board.glance_ms, board.fixation_ms = 7, 32
    assert errors_after(board, "latency", 14) < 0.05


@pytest.mark.parametrize("seed", range(12))
def test_power_holds_on_random_boards(seed):
    rng = np.random.default_rng(seed)
    idle, busy = rng.uniform(2, 7), rng.uniform(1, 9)
    board = world(Budget(), seed, idle_w=idle, busy_w=busy, lag_s=rng.uniform(0.05, 0.8))
    for duty in rng.uniform(0.04, 0.4, 2):
        board.controller.set_budget(Budget(power_w=idle + busy * duty))
        assert errors_after(board, "watts", idle + busy * duty) < 0.03


@pytest.mark.parametrize("seed", range(12))
def test_no_wind_up_stall_or_nan_under_any_budgets(seed):
    rng = np.random.default_rng(seed)
    costs = {"glance_ms": rng.uniform(1, 60), "fixation_ms": rng.uniform(2, 200)}
    board = world(
        Budget(), seed, period_s=1 / rng.uniform(2, 60), busy_w=rng.uniform(0.5, 12), **costs
    )
    for _ in range(4):
        limits = 10 ** rng.uniform([-1, -1, 0, 1], [2, 3, 3, 2])
        board.controller.set_budget(Budget(*(v if rng.random() < 0.6 else None for v in limits)))
        board.sensor_works = rng.random() < 0.8
        board.run(15)
        assert all(map(math.isfinite, board.controller.settings[:3]))
    assert board.column("seconds").max() < 3.5
    assert 0 <= board.column("tau").min() <= board.column("tau").max() <= 1
    board.controller.set_budget(Budget(latency_ms=5000))
    board.run(2)
    assert board.controller.settings == (TABLE.cheapest_of_the_best(), 4, 0, None)


def test_time_under_an_unreachable_budget_is_not_made_up_for():
    board = world(Budget(latency_ms=8), glance_ms=12)
    board.run(60)
    assert board.controller.nearest_possible(board.controller.budget)["latency"] == pytest.approx(
        12, 0.05
    )
    board.glance_ms = 3.5
    assert errors_after(board, "latency", 8) < 0.05


def test_accuracy_is_near_the_best_fixed_tau():
    board = world(Budget(latency_ms=10))
    board.run(300)
    assert board.points_behind_best_fixed_tau(since=5) < 0.5


def test_the_tightest_budget_rules_and_is_named():
    for budget, name in ((Budget(4.8, 20), "power"), (Budget(7, 6), "latency")):
        board = world(budget)
        board.run(20)
        assert board.controller.settings.ruling == name
        assert board.column("watts", 5).mean() < 1.03 * budget.power_w
        assert board.column("latency", 5).mean() < 1.05 * budget.latency_ms


def test_the_frame_rate_is_the_last_lever_and_only_for_power():
    rates = {}
    for name, budget in {
        "mild": Budget(4.7),
        "low": Budget(4.2),
        "latency": Budget(None, 1),
    }.items():
        board = world(budget)
        board.run(20)
        rates[name] = len(board.column("time", 10)) / 10, board.column("fixations", 10).mean()
    assert rates["mild"][0] > 29.5 and rates["mild"][1] > 0.05
    assert rates["low"][0] < 18 and rates["low"][1] < 0.01
    assert rates["latency"][0] > 29.5 and rates["latency"][1] == 0


def test_a_budget_under_the_idle_floor_is_impossible_but_the_loop_goes_on():
    board = world(Budget(power_w=3))
    board.run(30)
    assert board.controller.nearest_possible(Budget(3, None, 2)) == pytest.approx(
        {"power": 4, "deadline": 4}, abs=0.3
    )
    assert len(board.column("time", 10)) >= 9


def test_a_failed_sensor_makes_the_loop_cautious():
    board = world(Budget(power_w=5.4))
    board.run(15)
    board.sensor_works = False
    board.run(30)
    assert 4.9 < board.window_means("watts", 20).max() < 5.4


@pytest.mark.parametrize("heating_s", [8, 60])
def test_temperature_settles_just_under_its_limit(heating_s):
    board = world(Budget(max_temp_c=68), degrees_per_w=8, heating_s=heating_s)
    board.trace = HARD
    board.run(120)
    assert board.column("temperature").max() < 68
    assert board.column("temperature", 100).min() > 66


def test_a_fixation_must_fit_before_the_deadline_and_a_stall_is_forgotten():
    board = world(Budget(deadline_ms=3.5 + 1.5 * 16))
    controller = board.controller
    assert controller.fixation_fits(3.5, controller.costs) and not controller.fixation_fits(
        3.5 + 16, controller.costs
    )
    for _ in range(10):
        controller.costs.fixation.add(500)
    assert not controller.fixation_fits(3.5, controller.costs)
    for _ in range(600):
        controller.costs.fixations_skipped(1 / 30)
    assert controller.fixation_fits(3.5, controller.costs)
