"""Choosing a bandwidth: a rough scan of every scale, then a close search around the best."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import optimize

from nearfit.numerics.windows.sums import ROUGH, Windows

_STEP = 2.5
_HOPELESS = 1e100


def aicc(rss: float, enp: float, n: int) -> float:
    """n log(2 pi rss / n) + n (n + enp) / (n - enp - 2), after Hurvich, Simonoff and Tsai."""
    if enp >= n - 2:
        return np.inf
    return float(n * np.log(2 * np.pi * max(rss, 1e-300) / n) + n * (n + enp) / (n - enp - 2))


def best_bandwidth(
    windows: Windows, terms: int, score: Callable[[float, float], float], thorough: bool = True
) -> float:
    """The bandwidth with the least ``score(bandwidth, grain)``.

    The score is jagged in a number of neighbours; a ``thorough`` search steps over the teeth.
    """
    low, high = windows.limits(terms)

    def snapped(bandwidth: float) -> float:
        inside = min(max(bandwidth, low), high)
        return float(round(inside) if windows.adaptive else f"{inside:.6g}")

    steps = int(np.ceil(np.log(high / low) / np.log(_STEP)))
    ladder = sorted({snapped(b) for b in np.geomspace(low, high, steps + 1)}, reverse=True)
    rung = int(np.argmin([score(bandwidth, ROUGH) for bandwidth in ladder]))
    wide, narrow = ladder[max(rung - 1, 0)], ladder[min(rung + 1, len(ladder) - 1)]
    grain = windows.search_grain(ladder[rung])
    tried: dict[float, float] = {}

    @cache
    def close(bandwidth: float) -> float:
        tried[bandwidth] = min(score(bandwidth, grain), _HOPELESS)
        return tried[bandwidth]

    def best() -> float:
        return min(tried, key=lambda bandwidth: (tried[bandwidth], -bandwidth))

    if rung == 0 and not windows.dense and close(wide) <= close(snapped(0.85 * wide)):
        return wide
    close(ladder[rung])
    precision = 0.05 if grain else 0.01 if windows.adaptive else 1e-5
    optimize.minimize_scalar(
        lambda log: close(snapped(np.exp(log))),
        bounds=(np.log(narrow), np.log(wide)),
        method="bounded",
        options={"xatol": precision},
    )
    if windows.adaptive and not grain:
        stride, centre = (8 if windows.dense else 2) if thorough else 1, None
        while centre != best():
            centre = best()
            for step in range(-stride, stride + 1):
                close(snapped(centre + step * max(1, centre // 300)))
    return best()
