"""The simulated detectors: their timing, their wavelengths and their true noise."""

from dataclasses import dataclass, replace

import numpy as np

from spcam.acquisition.calibration import Calibration
from spcam.acquisition.devices import Acquire
from spcam.simulators.options import Model, SimulatorOptions

SERIAL = "SIMULATED"


@dataclass(frozen=True)
class DetectorModel:
    name: str  # as seabreeze reports it
    exposure_ms: float  # at which the default light fills most of the range
    min_exposure_ms: float
    readout_ms: float
    acquire: Acquire
    period_margin: float = 0.1
    edge_mode: int | None = None
    channels: int = 2048
    full_scale: int = 2**16 - 1
    exposure_step_us: int = 1
    backlog: int = 0  # old spectra that it hands out when free-running, until it is cleared
    dark_channels: tuple[int, ...] = tuple(range(6, 21))
    nonlinearity: tuple[float, ...] = (1.0, -2e-7, -4e-12)

    def cycle_s(self, exposure_ms: float) -> float:
        """As on a real Flame-S, the time per spectrum jumps at an exposure of 1.6 ms."""
        jump_ms = 0.5 if self.name == "FLAMES" and exposure_ms >= 1.6 else 0.0
        return (exposure_ms + self.readout_ms + jump_ms) / 1000

    def calibration(self) -> Calibration:
        """The true values, around those of the spectrometer in Lorente Mur et al."""
        along = np.linspace(0, 1, self.channels)
        fixed_pattern = np.random.default_rng(0).normal(0, 12, self.channels)
        return Calibration(
            device=f"{self.name} {SERIAL}",
            gain=1.54 * (1 + 0.04 * np.cos(2 * np.pi * along)),
            bias_counts=1070 + 40 * (along - 0.5) + fixed_pattern,
            read_noise_counts=53 * (1 + 0.08 * np.sin(5 * along)),
            dark_counts_per_ms=np.full(self.channels, 0.5 if self.dark_channels else 0.0),
            measured="by the simulator",
        )


MODELS: dict[Model, DetectorModel] = {
    "flame": DetectorModel("FLAMES", 1.0, 1.0, 0.27, "trigger", edge_mode=4),
    "fx": DetectorModel("FLAMEX", 0.15, 0.01, 0.02, "buffered", 0.2, edge_mode=1, nonlinearity=()),
    "qe-pro": DetectorModel(
        "QE-PRO", 8.0, 8.0, 2.0, "trigger", edge_mode=3, channels=1044, full_scale=200_000, backlog=50,
        dark_channels=(0, 1, 2, 3, 1040, 1041, 1042, 1043), nonlinearity=(1.0, -7e-8, -4e-13),
    ),
    "qe65000": DetectorModel("QE65000", 8.0, 8.0, 7.0, "request", exposure_step_us=1000),
    "sr2": DetectorModel("SR2", 1.0, 0.001, 0.3, "request"),
    "photodiodes": DetectorModel(
        "photodiodes", 0.04, 0.002, 0.002, "buffered", 0.0, channels=4, dark_channels=(), nonlinearity=()
    ),
}  # fmt: skip


def model_of(options: SimulatorOptions) -> DetectorModel:
    model = MODELS[options.model]
    return replace(model, channels=options.photodiodes) if options.model == "photodiodes" else model
