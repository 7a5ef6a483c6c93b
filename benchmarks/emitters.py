"""How much of a weak emitter the `net` cube keeps, against `direct`.

    python benchmarks/emitters.py [--draws N] [--bands L] [--only TEXT]

Each row changes the scene of `spcam.evaluation.emitters`: two 8 x 8 squares at 8 standard deviations,
with lines at 620 and 634 nm, and M = 512. `--only` selects the rows whose name contains the text.
"""

import argparse
from typing import Any

from spcam.evaluation.emitters import EmitterScene, measure_retention
from spcam.evaluation.table import Table

CHANGES: list[dict[str, Any]] = [
    {},
    *({"z_score": value} for value in (12, 20, 40)),
    *({"region_width": value} for value in (2, 3, 5, 16, 28)),
    *({"line_scale": value} for value in (0.05, 0.2, 2.355)),
    {"band_count": 20, "line_scale": 2.355},
    {"band_count": 1500},
    {"pattern_count": 128},
    {"pattern_count": 4096, "band_count": 100},
    {"is_disc": True},
    {"amplitude": -0.3},
    {"background": "texture"},
    {"background": "cell"},
    {"background": "none", "dark_std": 5},
    {"dark_std": 30, "is_calibrated": False},
    *(
        {"region_width": width, "companion_width": companion}
        for width, companion in ((2, 8), (5, 12), (3, 20), (8, 20), (12, 20))
    ),
]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=24)
    parser.add_argument("--bands", type=int, default=300)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    rows: list[list[str | float]] = []
    for changes in CHANGES:
        name = ", ".join(f"{key} = {value}" for key, value in changes.items()) or "unchanged"
        if arguments.only in name:
            scene = EmitterScene(**{"band_count": arguments.bands} | changes)
            rows.append([name, *measure_retention(scene, arguments.draws)])
    title = f"The worse of two emitters, as means over {arguments.draws} noise draws"
    print(Table(title, ["scene", "share of direct's abundance", "cross-talk"], rows).markdown())


if __name__ == "__main__":
    main()
