"""Three ways to choose the gradient values to send. Each takes a flat tensor and returns their indices."""

import math
from collections.abc import Callable
from statistics import NormalDist

import torch


def wanted_count(values: int, density: float) -> int:
    """⌊n·ρ⌋, but at least one if there is anything to send."""
    # 0.29 * 100 is 28.999999999999996.
    return min(max(math.floor(values * density + 1e-9), 1), values) if density else 0


def top_k(gradient: torch.Tensor, density: float) -> torch.Tensor:
    return gradient.abs().topk(wanted_count(len(gradient), density), sorted=False).indices


def gaussian_width(density: float) -> float:
    """How many σ from its mean a normal distribution leaves this share outside: Φ⁻¹(1 − ρ/2)."""
    return -NormalDist().inv_cdf(density / 2)


def _deviations(gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """|x − μ| and σ. Around 0 this is the published |x| > t, and it stays right when μ is far from 0."""
    deviations = gradient - gradient.mean()
    return deviations.abs_(), torch.linalg.vector_norm(deviations) / math.sqrt(len(gradient))


def gaussian_k(gradient: torch.Tensor, density: float) -> torch.Tensor:
    """Selects at most three times, and stops within a third of the wanted count."""
    count = wanted_count(len(gradient), density)
    if count in (0, len(gradient)):
        return torch.arange(count, device=gradient.device)
    deviations, sigma = _deviations(gradient)
    threshold = sigma * gaussian_width(density)
    for _ in range(3):
        kept = (deviations > threshold).nonzero().view(-1)
        if 2 * count <= 3 * len(kept) <= 4 * count:
            break
        threshold = threshold * (0.5 if len(kept) < count else 1.5)
    return kept


def sigma_width(density: float) -> float:
    return next((width for above, width in ((0.7, 0.5), (0.05, 1.5), (0.01, 2.0)) if density > above), 3.0)


def sigma_rule(gradient: torch.Tensor, density: float) -> torch.Tensor:
    if not wanted_count(len(gradient), density):
        return torch.arange(0, device=gradient.device)
    deviations, sigma = _deviations(gradient)
    return (deviations > sigma * sigma_width(density)).nonzero().view(-1)


SELECTORS: dict[str, Callable[[torch.Tensor, float], torch.Tensor]] = {
    "top_k": top_k,
    "gaussian_k": gaussian_k,
    "sigma_rule": sigma_rule,
}
