"""A tracker's schedule that reaches acquisition after the tracker was discarded."""

import itertools

import numpy as np
import pytest

from spcam.acquisition.schedule import Plan, Playlist
from spcam.acquisition.sequences import Block
from spcam.imaging.engines import Engines
from spcam.imaging.imager import Imager
from spcam.imaging.view import View
from spcam.settings import Settings
from spcam.source import Schedule
from spcam.stream import Gap


@pytest.mark.parametrize("cause", ["new setup", "gap", "reopened rig"])
def test_a_stale_schedule_does_not_select_the_blocks_of_a_new_tracker(make_bench, letter, cause):
    bench = make_bench(mode="track", channels=1)
    scene = 10.0 * letter[1][::2, ::2, None]
    blocks = [Block(32, tuple(indices)) for indices in bench.setup.order.reshape(-1, 32).tolist()]
    plan = Plan(Settings(size=32, mode="track", patterns=128), None, bench.setup.order, blocks)
    imager = Imager(View(method="tikhonov"), engines=Engines("cpu"))
    block_numbers = itertools.count()

    def play_block(playlist, frame_number):
        block, number = playlist.upcoming(1)[0], next(block_numbers)
        ends_frame = playlist.advance(number)
        for event in bench.block(scene, np.array(block.indices), frame_number, ends_frame=ends_frame):
            frame = imager.feed(event)
        return frame, Schedule(imager.schedule(), number)

    imager.feed(bench.setup)
    playlist = Playlist(plan)
    for position in range(8):
        _, schedule = play_block(playlist, position // 4)
        playlist.wish(schedule.blocks, schedule.after_block)
    assert playlist.upcoming(4) == [blocks[index] for index in schedule.blocks[:4]] != blocks[:4]

    imager.feed(Gap(time_s=1.0, reason="stopped") if cause == "gap" else bench.setup)
    if cause == "reopened rig":
        block_numbers = itertools.count()
    playlist = Playlist(plan)
    playlist.wish(schedule.blocks, schedule.after_block)  # the worker is late, and sends no other
    *_, (frame, _) = (play_block(playlist, 2) for _ in range(4))
    assert np.corrcoef(frame.image.ravel(), scene.ravel())[0, 1] > 0.9
