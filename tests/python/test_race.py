"""The racing method, on a fake GPU whose calls return their own cost in microseconds."""

import itertools

import pytest

from tilery._bench.race import Contender, race, set_count, set_count_for_groups


class FakeGpu:
    def __init__(self, slowdown=lambda graph, replay: 1):
        self.graphs = []
        self.replayed = []
        self.slowdown = slowdown

    def capture(self, calls):
        graph, replays = len(self.graphs), itertools.count()
        self.graphs.append(calls)

        def replay():
            self.replayed.append(graph)
            return sum(call() for call in calls) * self.slowdown(graph, next(replays))

        return replay


def costing(us, sets=3, is_right=None):
    return Contender([lambda: us for _ in range(sets)], is_right)


def test_times_are_for_one_call():
    assert race({"fast": costing(10), "slow": costing(40)}, FakeGpu().capture) == {"fast": 10, "slow": 40}


@pytest.mark.parametrize(("us", "passes"), [(10, 100), (480, 2), (9000, 1)])
def test_graphs_cycle_through_all_sets_for_about_3_ms(us, passes):
    gpu, fast, slow = FakeGpu(), costing(us), costing(4 * us)
    race({"slow": slow, "fast": fast}, gpu.capture)
    assert gpu.graphs[-2:] == [slow.calls * passes, fast.calls * passes]


def test_the_time_is_the_median_of_the_last_11_of_15():
    factors = [90, 90, 90, 90, 11, 1, 10, 2, 9, 3, 8, 4, 7, 5, 6]
    gpu = FakeGpu(lambda graph, replay: factors[replay] if graph == 1 else 1)
    assert race({"only": costing(10)}, gpu.capture) == {"only": 60}
    assert gpu.replayed.count(1) == 15


def test_everyone_runs_once_a_turn_in_changing_order():
    gpu = FakeGpu()
    race({name: costing(10) for name in "abc"}, gpu.capture)
    timed = gpu.replayed[-45:]
    turns = {tuple(timed[start : start + 3]) for start in range(0, 45, 3)}
    assert all(sorted(turn) == [3, 4, 5] for turn in turns)
    assert len(turns) > 1


def test_a_wrong_result_has_no_time():
    contenders = {"wrong": costing(1, is_right=lambda _: False), "right": costing(2, is_right=lambda _: True)}
    assert race(contenders, FakeGpu().capture) == {"wrong": None, "right": 2}


def test_the_check_gets_the_timed_graph():
    gpu = FakeGpu()
    race({"checked": costing(10, is_right=lambda replay: replay() > 0)}, gpu.capture)
    assert gpu.replayed.count(1) == 16


@pytest.mark.parametrize(("set_bytes", "sets"), [(10**9, 1), (10**8, 3), (5_000_001, 40), (6, 1024)])
def test_sets_exceed_200_mb(set_bytes, sets):
    assert set_count(set_bytes) == sets


@pytest.mark.parametrize(("set_bytes", "sets"), [(5 * 10**9, 1), (15 * 10**8, 3), (10**8, 8), (5_000_001, 40)])
def test_groups_get_eight_sets_or_4_gb(set_bytes, sets):
    assert set_count_for_groups(set_bytes) == sets
