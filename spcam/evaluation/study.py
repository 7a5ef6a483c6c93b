"""What the reproductions of both papers share: their data, their budget and their trained networks."""

from dataclasses import dataclass, replace

from torch import Tensor

from spcam.training.loop import Session


@dataclass(frozen=True)
class Study:
    training: Tensor  # images (count, side, side)
    test: Tensor  # images (count, 64, 64)
    steps: int
    session: Session

    def session_for(self, *settings: object) -> Session:
        """Runs with the same settings share their checkpoints, whichever table asks for them."""
        session = self.session
        name = "_".join(
            map(str, [session.prefix.name, *settings, f"{self.steps}-steps", f"seed-{session.seed}"])
        )
        return replace(session, prefix=session.prefix.with_name(name))


def spread(scores: Tensor, decimals: int = 2) -> str:
    return f"{scores.mean():.{decimals}f} ± {scores.std(correction=0):.{decimals}f}"
