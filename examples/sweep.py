"""Sweep the exposure and the number of patterns, and tabulate what each setting gives.

python sweep.py [RIG.toml]
"""

import sys

import spcam

EXPOSURES_MS = (1.0, 1.2)
PATTERNS = (64, 256)

with spcam.Camera.open(sys.argv[1]) if sys.argv[1:] else spcam.Camera.simulated() as camera:
    print("exposure_ms,patterns,seconds,mean,unit,misfit,sharpness,saturated_wavelengths")
    for exposure_ms in EXPOSURES_MS:
        for patterns in PATTERNS:
            frame = camera.snap(
                mode="frames", auto_exposure=False, exposure_ms=exposure_ms, patterns=patterns
            )
            print(
                f"{exposure_ms},{patterns},{frame.time_s - frame.start_s:.2f},{frame.image.mean():.5g},"
                f"{frame.unit},{frame.misfit:.2f},{frame.sharpness:.3f},{frame.saturated.sum()}"
            )
