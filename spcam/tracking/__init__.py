"""Video: an estimate of the scene that every few pairs update.

Time is counted in ticks of 32 pairs. Scenes are scaled to a mean of one half, so a change of light alone
changes nothing but the noise. The parts of the filter replace their arrays and never write into them, so a
shallow copy is a snapshot.
"""

TICK_PAIRS = 32
MEAN = 0.5
