import numpy as np
import pytest

from spcam import orders, walsh
from spcam.acquisition.devices import Readings
from spcam.acquisition.sync import SyncCheck
from spcam.simulators import drawing, scenes

SCENE = scenes.resampled(drawing.draw(0).mean(axis=0), 64)
SPOT = np.pad([[1.0]], [(0, 63), (0, 63)])
ORDER = orders.named_order("variance", 64)
NOISE = 1500


class Bench:
    def __init__(self, scene=SCENE, all_on=3e7, pairs=32):
        self.coefficients = walsh.transform(scene).ravel() * all_on / scene.sum()
        self.generator, self.check, self.pairs = np.random.default_rng(0), SyncCheck(np.inf), pairs
        for block in range(8):
            assert not self.judge(self.light(block), block).fault

    def light(self, block):
        values = self.coefficients[[0, *ORDER[self.pairs * block :][: self.pairs], 0]]
        values[0] *= -1
        return 0.53 * self.coefficients[0] + np.stack([values, -values], axis=1).ravel() / 2

    def judge(self, light, block, times_s=None, counters=None):
        levels = self.generator.poisson(light) + self.generator.normal(1e6, NOISE, len(light))
        return self.check.judge(Readings(levels[:, None], times_s, counters), block, 1.0)


@pytest.mark.parametrize("pairs", [1, 2, 5, 32])
@pytest.mark.parametrize("shifts", [1, 2, 3])
@pytest.mark.parametrize("scene", [SCENE, SPOT], ids=["scene", "spot"])
def test_no_surplus_passes_for_good_without_a_count(scene, pairs, shifts):
    bench = Bench(scene, pairs=pairs)
    for block in (0, 7):
        light = bench.light(block)
        for at in range(1, len(light) - 1):
            finding = bench.judge(np.insert(light, at, [light[at - 1]] * shifts)[: len(light)], block)
            assert finding.fault or not finding.conclusive


def test_every_miss_that_moves_a_marker_is_caught():
    bench = Bench()
    light = bench.light(3)
    for at in range(67):
        assert bench.judge(np.append(np.delete(light, at), light[-1]), 3).fault


@pytest.mark.parametrize("block", [0, 5, 15])
def test_slips_that_cancel_are_caught_unless_they_change_little(block):
    bench, generator = Bench(), np.random.default_rng(block)
    light, missed_slips = bench.light(block), 0
    for _ in range(200):
        bench.judge(light, block)
        extra, missed = generator.integers(2, 66, 2)
        slipped = np.delete(np.insert(light, extra, light[extra - 1]), missed + (missed >= extra))
        if not bench.judge(slipped, block).fault:
            missed_slips += 1
            assert np.linalg.norm(slipped - light) < 0.015 * bench.coefficients[0]
    assert missed_slips < 40


@pytest.mark.parametrize("all_on", [0, 3e3, 2e4, 1e5, 3e7])
@pytest.mark.parametrize("pairs", [1, 3, 32])
def test_no_false_alarm_with_drift_or_in_dim_light(all_on, pairs):
    bench = Bench(all_on=all_on, pairs=pairs)
    for number in range(300):
        light = bench.light(number % 16)
        lamp = 0.8 + 0.2 * np.cos((number * len(light) + np.arange(len(light))) / 700)
        assert not bench.judge(light * lamp, number % 16).fault
    assert bench.check.no_light == (all_on == 0) or all_on == 3e3


def shifted(light, start, end):
    return np.delete(np.insert(light, end, light[end - 1]), start)


def test_mains_ripple_neither_alarms_nor_hides_a_slip():
    bench = Bench()
    bench.check = SyncCheck(np.inf)
    for number in range(40):
        light = bench.light(number % 16) * (1 + 0.004 * np.sin(0.88 * (68 * number + np.arange(68))))
        assert not bench.judge(light, number % 16).fault
        if number > 8 and number % 16 < 6:
            assert bench.judge(shifted(light, 20, 50), -number).fault


@pytest.mark.parametrize("ripple", [0, 0.004])
def test_a_lamp_that_turns_often_raises_no_alarm_on_a_nonlinear_detector(ripple):
    bench = Bench()
    bench.check = SyncCheck(np.inf)
    for number in range(300):
        now = 68 * number + np.arange(68)
        lamp = (1 - 0.0004 * np.abs(now % 430 - 215)) * (1 + ripple * np.sin(0.88 * now))
        light = bench.light(number % 16) * lamp
        assert not bench.judge(light * (1 - 0.01 * light / 3e7), number % 16).fault


def test_a_long_shift_is_caught_though_no_single_pair_shows_it():
    bench = Bench(all_on=1e5)
    halves = 3 * NOISE * np.resize([1, -1, -1, 1], 64)
    light = bench.light(3)
    light[2:-2] = light[:2].mean() + halves
    assert not bench.judge(light, 3).fault
    assert bench.judge(shifted(light, 4, 60), 3).fault


def test_one_low_white_marker_in_the_dark_is_no_alarm():
    bench = Bench(all_on=0)
    levels = bench.generator.normal(1e6, NOISE, 68)
    levels[:2] = 1e6 + 3 * NOISE, 1e6 - 5.5 * NOISE
    assert not bench.check.judge(Readings(levels[:, None], None), 0, 1.0).fault


def test_a_dropout_is_measured_again_but_is_no_slip():
    bench = Bench()
    for at in range(1, 62):
        bench.judge(light := bench.light(2), 2)
        light[at : at + 5] *= 0.1
        finding = bench.judge(light, 2)
        assert finding.fault and not finding.slipped


def test_a_pattern_whose_sum_is_always_odd_is_accepted_the_second_time():
    bench = Bench()
    light = bench.light(9)
    light[20:22] *= 0.93
    assert [bool(bench.judge(light, 9).fault) for _ in range(3)] == [True, False, False]


def test_light_left_over_in_the_black_marker_is_caught():
    bench = Bench()
    light = bench.light(4) + 0.3 * bench.coefficients[0] * 0.5 ** np.arange(68)
    assert "light from before" in bench.judge(light, 4).fault


def test_a_device_clock_and_counter_show_slips_even_in_the_dark():
    bench, beat = Bench(all_on=0), np.arange(68)
    skipping = beat + (beat > 30)
    assert not bench.judge(bench.light(0), 0, beat, beat).fault
    assert bench.judge(bench.light(0), 0, skipping, beat).slipped
    assert bench.judge(bench.light(0), 0, beat, skipping).slipped
