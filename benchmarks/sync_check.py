"""The synchronisation check alone, on computed readings: false alarms, and slips that cancel.

    python benchmarks/sync_check.py [--clips CLIPS.npz] [--images IMAGES.npz] [--readings REAL.txt]

The files are optional: video clips (frames, 64, 64), photographs (`images`), and a real rig's readings.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from spcam import orders, walsh
from spcam.acquisition.devices import Readings
from spcam.acquisition.light_monitor import Action, LightMonitor
from spcam.acquisition.sync import SyncCheck
from spcam.simulators import drawing, scenes

PERIOD_S = 0.0014
ORDER = orders.named_order("variance", 64)[:512].reshape(-1, 32)
DARK_NOISE = 1500.0  # photons, over 2048 wavelengths
STRAY = 0.03


def shares(coefficients, indices):
    """Each picture's light, for coefficients (68 or 1, 4096) that may change from picture to picture."""
    pictures = np.repeat([0, *indices, 0], 2)
    signs = np.array([-1, 1] + [1, -1] * (len(indices) + 1))
    rows = np.arange(len(pictures)) % len(coefficients)
    return (0.5 + STRAY) * coefficients[rows, 0] + signs * coefficients[rows, pictures] / 2


def noisy(light, generator, dark_noise=DARK_NOISE):
    return generator.poisson(np.maximum(light, 0)) + generator.normal(1e6, dark_noise, len(light))


def judge(check, levels, block):
    return check.judge(Readings(levels[:, None], np.zeros(len(levels))), block, PERIOD_S)


def lamp(readings):
    """Down by 40% and back every 4000 readings, with mains ripple."""
    return (1 - 0.4 * np.abs(readings / 2000 % 2 - 1)) * (
        1 + 0.004 * np.sin(2 * np.pi * 100 * PERIOD_S * readings)
    )


def false_alarms(name, frames, frame_readings, alpha, drift, generator, readings):
    coefficients = walsh.transform(frames).reshape(len(frames), -1)
    coefficients = np.concatenate([coefficients, coefficients[-2:0:-1]])
    check, monitor, outcomes = SyncCheck(np.inf), LightMonitor("frames", len(ORDER), np.inf), Counter()
    for number in range(-(-readings // 68)):
        now = 68 * number + np.arange(68)
        frame, share = np.divmod(now / frame_readings, 1)
        indices = ORDER[number % len(ORDER)]
        some = coefficients[:, [0, *indices]]
        before, after = (some[(frame.astype(int) + step) % len(some)] for step in (0, 1))
        light = alpha * shares(before + share[:, None] * (after - before), range(1, 33))
        levels = noisy(light * (lamp(now) if drift else 1), generator)
        finding = judge(check, levels, number % len(ORDER))
        has_light_change = monitor.validate_block(number % len(ORDER), levels[:, None]) is not Action.ACCEPT
        if (number + 1) % len(ORDER) == 0:
            monitor.end_frame()
        outcomes.update(
            readings=68, slips=finding.slipped, repeats=bool(finding.fault), light_changes=has_light_change
        )
    print(f"  {name:<10} alpha {alpha:<6g} drift {drift!s:<6}", dict(outcomes))
    return outcomes


def cancelling_slips(images, alpha, drift, generator, trials):
    """One missed and one extra reading in a block; half of the time within three readings of each other."""
    caught, costs_db = 0, [0.0]
    for trial in range(trials):
        truth = walsh.transform(images[trial % len(images)]).reshape(1, -1) * alpha
        check, start = SyncCheck(np.inf), generator.integers(4000)
        number = generator.integers(len(ORDER))
        gains = (
            lamp(start + np.arange(68 * len(ORDER))).reshape(-1, 68) if drift else np.ones((len(ORDER), 68))
        )
        clean = [
            noisy(shares(truth, indices) * gain, generator)
            for indices, gain in zip(ORDER, gains, strict=True)
        ]
        for other in range(number - 8, number):
            judge(check, clean[other], other % len(ORDER))
        light = shares(truth, ORDER[number]) * gains[number]
        missed = generator.integers(2, 66)
        extra = np.clip(missed + generator.integers(-2, 4), 2, 66) if trial % 2 else generator.integers(2, 67)
        stray = light[extra - 1] + generator.random() * (light[extra] - light[extra - 1])
        levels = np.insert(clean[number], extra, noisy(np.array([stray]), generator))
        levels = np.delete(levels, missed + (missed >= extra))
        if judge(check, levels, number).fault:
            caught += 1
            continue
        wanted = truth[0, ORDER] * gains[:, 2:-2:2].mean()
        left_out = (np.sum(truth**2) - np.sum(truth[0, ORDER] ** 2)) * gains.mean() ** 2
        frame = np.array(clean)
        errors = []
        for block in (clean[number], levels):
            frame[number] = block
            errors.append(left_out + np.sum((frame[:, 2:-2:2] - frame[:, 3:-2:2] - wanted) ** 2))
        costs_db.append(10 * np.log10(errors[1] / errors[0]))
    print(
        f"  alpha {alpha:<6g} drift {drift!s:<6} caught {caught / trials:.1%} of {trials}; "
        f"the worst of the rest costs {max(costs_db):.2f} dB; over 0.5 dB: {sum(c >= 0.5 for c in costs_db)}"
    )


def real_readings(path):
    """Markers are copies of the recording's first pair, scaled to follow the light."""
    pairs = np.array(path.read_text().replace(",", ".").split(), float).reshape(-1, 32, 2) * 1e6
    check, outcomes = SyncCheck(np.inf), Counter()
    for turn in ("first", "second"):
        outcomes.clear()
        for number, block in enumerate(pairs):
            head, tail = (pairs[0, 0] * block[end].sum() / pairs[0, 2].sum() for end in (2, -1))
            finding = judge(check, np.concatenate([head[::-1], block.ravel(), tail]), number)
            outcomes.update(blocks=1, slips=finding.slipped, repeats=bool(finding.fault))
        print(f"  {turn} pass:", dict(outcomes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("clips", "images", "readings"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=500)
    arguments = parser.parse_args()
    generator = np.random.default_rng(arguments.seed)
    drawn = np.array([scenes.resampled(drawing.draw(frame).mean(axis=0), 64) for frame in range(120)])
    clips = {"drawn": (drawn, drawing.FRAME_S / PERIOD_S)}
    if arguments.clips:
        clips |= {name: (clip / 255, 272) for name, clip in np.load(arguments.clips).items()}

    print("False alarms (slips: counted as lost synchronisation; repeats: blocks measured again)")
    cases = [(name, alpha, drift) for name in clips for alpha in (0, 2, 50, 2e4) for drift in (False, True)]
    total = Counter()
    for name, alpha, drift in cases:
        total.update(false_alarms(name, *clips[name], alpha, drift, generator, 10**6 // len(cases)))
    print("  in all:", dict(total))
    if arguments.readings:
        print("A real rig's readings")
        real_readings(arguments.readings)

    print("Slips that cancel between two markers, at M = 512")
    images = np.load(arguments.images)["images"] / 255 if arguments.images else drawn
    for alpha in (10, 50, 2500, 2e4):
        for drift in (False, True):
            cancelling_slips(images, alpha, drift, generator, arguments.trials)


if __name__ == "__main__":
    main()
