import numpy as np
import pytest

import spcam
from spcam import orders, walsh
from spcam.acquisition.light_monitor import Action, LightMonitor
from spcam.files.recorder import Recorder
from spcam.imaging.frame import LIGHT_CHANGE_WARNING
from spcam.simulators import drawing, scenes
from spcam.stream import LIGHT_CHANGED, Event, Gap, Verdict

SCENE = scenes.resampled(drawing.draw(0).mean(axis=0), 64)
BLOCKS = orders.named_order("variance", 64)[:512].reshape(16, 32)
BLOCK_READINGS = 68
MAX_ERROR = 0.002  # of a coefficient, as a share of the total light


def acquire_frames(lamp, frame_count, all_on=3e7, mode="frames", stripe_loss=0.0, blocks=BLOCKS):
    """Follow the monitor's actions. Returns each frame's (is_marked, brightness), and the blocks played."""
    generator, monitor = np.random.default_rng(0), LightMonitor(mode, len(blocks), np.inf)
    coefficients = walsh.transform(SCENE).ravel() * all_on / SCENE.sum()
    frames, accepted, is_marked, played_count = [], [], False, 0
    while len(frames) < frame_count:
        indices = np.array([0, *blocks[len(accepted)], 0])
        differences = coefficients[indices] * np.where(np.arange(len(indices)), 1, -1)
        halves = (all_on + np.outer(differences, [1, -1])) / 2
        efficiency = 1 / (1 + stripe_loss * np.sum(np.divmod(indices, 64), axis=0))
        brightness = lamp(played_count * halves.size + np.arange(halves.size)) * np.ones(halves.size)
        light = ((halves * efficiency[:, None]).ravel() + 0.03 * all_on) * brightness
        counts = generator.poisson(light) + generator.normal(1e6, 1500, len(light))
        action = monitor.validate_block(len(accepted), counts[:, None])
        played_count += 1
        if action is Action.RESTART_FRAME:
            accepted = []
        elif not action.rejects_block:
            accepted.append(brightness)
            is_marked |= action is Action.MARK_FRAME
        if len(accepted) == len(blocks):
            monitor.end_frame()
            frames.append((is_marked, np.concatenate(accepted)))
            accepted, is_marked = [], False
    return frames, played_count


@pytest.mark.parametrize("all_on", [1e5, 3e7])
@pytest.mark.parametrize("duration", [12, 40, 64, 384, 766, 3000])
def test_no_frame_contains_part_of_an_outage(duration, all_on):
    for start in range(1090, 2200, 47):
        frames, _ = acquire_frames(lambda at, start=start: (at < start) | (at >= start + duration), 3, all_on)
        for is_marked, brightness in frames:
            assert not is_marked
            # The synchronisation check rejects outages of up to four pairs, which this monitor cannot see.
            assert min(brightness.sum(), (1 - brightness).sum()) <= 8


@pytest.mark.parametrize("final_level", [0.0, 0.7, 3.0])
def test_a_lasting_change_restarts_the_frame_once(final_level):
    frames, played_count = acquire_frames(lambda at: np.where(at < 500, 1, final_level), 2)
    assert all(not is_marked and (brightness == final_level).all() for is_marked, brightness in frames)
    assert played_count <= 2 * 16 + 500 // BLOCK_READINGS + 2


def test_a_bleaching_sample_keeps_its_first_frame_with_a_mark():
    frames, played_count = acquire_frames(lambda at: 0.2 + np.exp(-at / 600), 3)
    assert [is_marked for is_marked, _ in frames] == [True, False, False] and played_count == 3 * 16


def test_a_lamp_that_fades_out_and_in_is_waited_for():
    frames, _ = acquire_frames(lambda at: 1 - np.exp(-(((at - 700) / 250) ** 4)), 2)
    assert all(not is_marked and brightness.min() > 0.5 for is_marked, brightness in frames)


@pytest.mark.parametrize("mode", ["frames", "track"])
def test_a_blinking_lamp_gives_marked_frames_at_the_full_rate_until_it_is_steady(mode):
    frames, played_count = acquire_frames(lambda at: (at // 300 % 2) | (at > 11_000), 12, mode=mode)
    assert [is_marked for is_marked, _ in frames] == [np.ptp(brightness) > 0 for _, brightness in frames]
    assert frames[0][0] and not frames[-1][0]
    assert played_count <= (12 + 3) * 16


@pytest.mark.parametrize("all_on", [0, 3e3, 3e4, 3e7])
@pytest.mark.parametrize("blocks", [BLOCKS, BLOCKS[:1, :1], BLOCKS[:1, :5]], ids=["512", "1", "5"])
def test_darkness_drift_and_ripple_repeat_no_block(all_on, blocks):
    def compute_brightness(at):
        return (1 - 0.4 * np.abs(at / 1000 % 2 - 1)) * (1 + 0.05 * np.sin(0.88 * at))

    frames, played_count = acquire_frames(compute_brightness, 20, all_on, blocks=blocks)
    assert played_count == 20 * len(blocks) and not any(is_marked for is_marked, _ in frames)


@pytest.mark.parametrize("blocks", [BLOCKS, np.arange(512).reshape(16, 32)], ids=["variance", "natural"])
def test_optics_that_lose_light_on_fine_patterns_cost_no_time_after_the_first_frame(blocks):
    (_, first_count), (frames, played_count) = (
        acquire_frames(lambda _: 1, frame_count, stripe_loss=0.05, blocks=blocks) for frame_count in (1, 3)
    )
    assert played_count - first_count == 32 and not any(is_marked for is_marked, _ in frames)


def switch_lamp(run, is_on):
    """Set the simulated lamp after each block to `is_on(number of the next block)`."""
    spectra = []

    def react(report):
        if isinstance(report, Verdict):
            spectra[:] = spectra or [run.bench.spectra.copy()]
            run.bench.spectra[:] = spectra[0] * is_on(report.block + 1)

    run.react = react


@pytest.mark.parametrize("model", ["flame", "fx"])
def test_the_rig_measures_a_frame_again_after_an_outage(start, model):
    run = start({"patterns": 512}, model=model)
    switch_lamp(run, lambda block: not 16 <= block < 22)
    assert all(run.worst_error(frame) < 5 * MAX_ERROR for frame in run.frames(3))
    assert {gap.reason for gap in run.all(Gap)} == {LIGHT_CHANGED} and run.health.sync_losses == 0


def test_random_outages_leave_each_unmarked_frame_correct_or_dark(start):
    run = start({"patterns": 256}, faults=["lamp-off:0.001"])
    frames = run.frames(12)
    marked = {each.frame for each in run.all(Verdict) if each.verified and each.reason}
    numbers = [each.frame for each in run.all(Verdict) if each.ends_frame]
    unmarked = [frame for frame, number in zip(frames, numbers, strict=False) if number not in marked]
    assert len(unmarked) >= 8 and run.all(Gap)
    for frame in unmarked:
        assert run.worst_error(frame) < MAX_ERROR or np.abs(run.coefficients(frame)).max() < 2e4


def test_a_closed_shutter_gives_dark_frames_without_a_mark(start):
    run = start({"patterns": 128})
    switch_lamp(run, lambda block: block < 6)
    _, *dark_frames = run.frames(3)
    assert all(np.abs(run.coefficients(frame)).max() < 2e4 for frame in dark_frames)
    assert run.health.no_light and not any(each.verified and each.reason for each in run.all(Verdict))


@pytest.mark.parametrize("mode", ["frames", "track"])
def test_a_mark_is_stored_and_becomes_the_warning_on_replay(start, tmp_path, mode):
    run = start({"patterns": 128, "size": 32, "mode": mode})
    switch_lamp(run, lambda block: 0.4 if block % 2 and block < 40 else 1)
    run.frames(13)
    recorder = Recorder(tmp_path / "run.zarr", "")
    for event in run.close().all(Event):
        recorder.write(event)
    recorder.close()
    frames = list(spcam.open(tmp_path / "run.zarr").reconstruct("direct", mode="frames", frames=slice(13)))
    assert (frames[0].warning, frames[-1].warning) == (LIGHT_CHANGE_WARNING, "")
