"""Refuses an order, basis or pairing under which the readings are not those of a scene."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spcam.arrays import Array
from spcam.errors import InputError
from spcam.files import bases, order_files
from spcam.files.options import PLAIN_SIZES, Basis, Pairing, ReadOptions
from spcam.files.pair_signal import estimate_noise_std
from spcam.files.scene_statistics import SceneScore, SceneScorer, compute_negative_share

MIN_PAIRS = 24
_MAX_PROBED_FRAMES = 3
_MIN_ADVANTAGE = 18.0  # nats by which a candidate must beat the given options
_MIN_LARGE_COEFFICIENTS = 20
_MAX_NEGATIVE_SHARE = 0.08


class ImplausibleReadingsError(InputError):
    """`candidate` holds the keywords of `spcam.open` to change for the best fit, and may be empty."""

    def __init__(self, path: Path, cause: str, candidate: dict[str, Any] | None = None) -> None:
        self.candidate = candidate or {}
        flags = " ".join(f"--{name} {value}" for name, value in self.candidate.items())
        advice = f" They fit best with {flags}." if flags else ""
        super().__init__(f"{path}: {cause}{advice} To read the file as it is, give --force.")


@dataclass(frozen=True)
class Interpretation:
    """How one frame's pairs were assigned to patterns."""

    indices: Array  # as the file or the order numbers them
    size: int
    basis: Basis
    pairing: Pairing = "interleaved"
    is_order_stored: bool = False  # the file lists its own patterns, so only the basis is in question
    order_name: str | None = None


def describe_stored_order(indices: Array, size: int, options: ReadOptions) -> Interpretation | None:
    """A file that lists its own patterns needs a check only where the user has chosen its basis."""
    return Interpretation(indices, size, options.basis, is_order_stored=True) if options.basis else None


class _Candidate(NamedTuple):
    options: dict[str, Any]
    sequencies: Array  # (2, pairs)
    signs: Array  # -1 for each pair whose halves it exchanges
    score: SceneScore


def check_plausibility(path: Path, frames: Array, given: Interpretation) -> None:
    """`frames` is (frames, pairs, 2), summed over the channels, and NaN in pairs that are left out.

    Motion can scramble one frame, so the file is refused only if each of its strongest frames is.
    """
    strengths = np.nansum(np.abs(frames[..., 0] - frames[..., 1]), axis=1)
    errors = []
    strongest = np.argsort(-strengths)[:_MAX_PROBED_FRAMES]
    for frame in strongest[strengths[strongest] >= strengths.max() / 2]:
        if not (error := _find_error(path, frames[frame].astype(float), given)):
            return
        errors.append(error)
    raise errors[0]


def _find_error(path: Path, pairs: Array, given: Interpretation) -> ImplausibleReadingsError | None:
    is_valid = np.isfinite(pairs).all(axis=1)
    is_scored = is_valid & (given.indices != 0)
    if np.count_nonzero(is_scored) < MIN_PAIRS:
        return None
    differences = pairs[:, 0] - pairs[:, 1]
    scorer = SceneScorer(_remove_bias(differences[is_scored]))
    # Synthesised halves have constant sums, so their noise is at most that of a typical coefficient.
    noise_std = estimate_noise_std(pairs[is_valid].sum(axis=1))
    if given.pairing == "differences":
        noise_std = 1.5 * float(np.median(np.abs(differences[is_valid])))

    def score_candidate(options: dict[str, Any], sequencies: Array) -> _Candidate:
        signs = 1 - 2 * (np.arange(len(pairs)) % 2) * ("pairing" in options)
        u, v = sequencies[:, is_scored]
        return _Candidate(options, sequencies, signs, scorer.score_indices(u, v, signs[is_scored]))

    def find_symptom(candidate: _Candidate) -> str:
        values = (differences * candidate.signs)[is_valid]
        return _find_symptom(values, candidate.sequencies[:, is_valid], candidate.score, noise_std)

    def is_credible(candidate: _Candidate) -> bool:
        """A candidate is advice, so its all-on pair must also have about the most contrast."""
        contrasts = np.abs(np.where(is_valid, differences, np.nan))
        all_on = contrasts[~candidate.sequencies.any(axis=0)]
        # One that moves no coefficient of importance gives the same image.
        is_moved = (candidate.sequencies != current.sequencies).any(axis=0) | (candidate.signs < 0)
        energies = differences[is_scored] ** 2
        if energies[is_moved[is_scored]].sum() < 0.02 * energies.sum():
            return False
        return not (np.any(all_on < np.nanmax(contrasts) / 2) or find_symptom(candidate))

    current = score_candidate({}, bases.compute_sequencies(given.indices, given.size, given.basis))
    candidates = filter(is_credible, _find_better_candidates(score_candidate, given, current))
    subject = "its readings do not form a scene with this order and basis"
    if best := max(candidates, key=lambda candidate: candidate.score.evidence, default=None):
        return ImplausibleReadingsError(path, f"{subject}: the image would be scrambled.", best.options)
    if symptom := find_symptom(current):
        return ImplausibleReadingsError(
            path,
            f"{subject}: {symptom}. No known order fits either. Give the acquisition's own list of indices "
            "as --order, and check that its patterns are Hadamard patterns.",
        )
    return None


def _remove_bias(differences: Array) -> Array:
    """Drift and unequal halves add a constant, which would be a coherent spot under every order."""
    limit = np.quantile(np.abs(differences), 0.9)
    return np.asarray(differences - differences.clip(-limit, limit).mean())


def _find_better_candidates(
    score_candidate: Callable[[dict[str, Any], Array], _Candidate], given: Interpretation, current: _Candidate
) -> Iterator[_Candidate]:
    basis: Basis = "walsh" if given.basis == "sylvester" else "sylvester"
    rebased = score_candidate({"basis": basis}, bases.compute_sequencies(given.indices, given.size, basis))
    if _is_better_basis(rebased.score, current.score):
        yield rebased
    if given.is_order_stored:
        return
    if given.pairing in ("interleaved", "alternating"):
        pairing = {"pairing": "interleaved" if given.pairing == "alternating" else "alternating"}
        for base in (current, rebased):
            flipped = score_candidate(base.options | pairing, base.sequencies)
            if _has_better_signs(flipped.score, base.score) and (
                base is current or _is_better_basis(flipped.score, current.score)
            ):
                yield flipped
    for options, sequencies in _list_other_orders(given):
        reordered = score_candidate(options, sequencies)
        if _is_better_order(reordered.score, current.score):
            yield reordered


def _is_better_order(other: SceneScore, given: SceneScore) -> bool:
    """Similar orders share their first patterns, where magnitudes alone can favour the wrong one."""
    min_ratio = 2 if other.sign_evidence > given.sign_evidence + 5 else 4
    return other.evidence > max(given.evidence + _MIN_ADVANTAGE, min_ratio * given.evidence)


def _is_better_basis(other: SceneScore, given: SceneScore) -> bool:
    """The two bases differ by a permutation of the pixels, so much of the evidence is common to both."""
    advantage = max(other.evidence - given.evidence, other.magnitude_evidence - given.magnitude_evidence)
    return (
        advantage > max(_MIN_ADVANTAGE * 2 / 3, other.magnitude_evidence / 10)
        and other.total_variation < 0.9 * given.total_variation
        and other.cosine_norm < 1.02 * given.cosine_norm
    )


def _has_better_signs(other: SceneScore, given: SceneScore) -> bool:
    return (
        other.sign_evidence - given.sign_evidence > max(_MIN_ADVANTAGE, other.sign_evidence / 3)
        and other.total_variation < 0.99 * given.total_variation
        and other.cosine_norm < given.cosine_norm
    )


def _list_other_orders(given: Interpretation) -> Iterator[tuple[dict[str, Any], Array]]:
    """The options and sequencies of each named order, at the given size and at that of a whole basis."""
    pair_count = len(given.indices)
    # Other programs use the Sylvester basis in its natural order, or with their own list of indices.
    hypotheses: list[tuple[str, Basis]] = [(name, "walsh") for name in order_files.NAMES]
    hypotheses.append((order_files.NATURAL, "sylvester"))
    sizes = [size for size in PLAIN_SIZES if size * size == pair_count or (size == 64 and pair_count < 4096)]
    listed = {bases.compute_sequencies(given.indices, given.size, given.basis).tobytes()}
    for size in dict.fromkeys([given.size, *sizes]):
        for name, basis in hypotheses:
            indices = order_files.get_named_order(name, size)[:pair_count]
            sequencies = bases.compute_sequencies(indices, size, basis)
            if sequencies.tobytes() not in listed:
                listed.add(sequencies.tobytes())
                options: dict[str, Any] = {"order": name}
                if size != given.size or not given.order_name:
                    options["size"] = size
                if basis != given.basis:
                    options["basis"] = basis
                yield options, sequencies


def _find_symptom(differences: Array, sequencies: Array, score: SceneScore, noise_std: float) -> str:
    """What no scene shows, whether or not its true order is among the known ones."""
    u, v = sequencies
    magnitudes = np.abs(differences)
    if len(all_on := magnitudes[u + v == 0]) and magnitudes.max() > 3 * all_on[0] + 8 * noise_std:
        return (
            f"pair {magnitudes.argmax()} has more contrast than the all-on pair, which needs negative light"
        )
    median = np.median(magnitudes)
    large_count = np.count_nonzero(magnitudes > max(5 * median, 3.5 * noise_std)) if median else 0
    by_chance = 0.002 * len(magnitudes)
    if large_count >= _MIN_LARGE_COEFFICIENTS + by_chance and score.evidence < 4 + large_count / 8:
        return f"its {large_count} large coefficients are scattered, and do not decay with spatial frequency"
    if score.evidence < _MIN_ADVANTAGE:
        if len(all_on) and all_on[0] < 3 * noise_std:
            return "they look like noise, with no contrast between the all-on and all-off readings"
        upright = differences * (-1 if differences[u + v == 0].sum() < 0 else 1)
        share = compute_negative_share(upright, u, v, 2 * noise_std)
        if share > _MAX_NEGATIVE_SHARE:
            return f"{share:.0%} of the image's energy would be negative light"
    return ""
