"""Kernels that only ever multiply by W."""

from numba import float32, uint64

from nearfit.numerics.arrays import Floats, Ints
from nearfit.numerics.compiled import fast_kernel, kernel
from nearfit.numerics.vector_kernels import combine_rows


@kernel
def advance(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    out: Floats,
    base: Floats,
    source: Floats,
    keep: float,
    gain: float,
    lanes: Ints,
    signs: Floats,
    sums: Floats,
) -> None:
    """out = keep base + gain W source, on float32 (n, 16); Gauss-Seidel when out is source.

    ``sums`` (segments, 2) receives each replicate's product of ``out`` with its probes.
    """
    n, segments = len(out), len(sums)
    for segment in range(segments):
        top, bottom = segment * n // segments, (segment + 1) * n // segments
        for row in range(top, bottom):
            begin, end = starts[uint64(row)], starts[uint64(row + 1)]
            combine_rows(
                out, base, source, columns, weights, row, begin, end, float32(keep), float32(gain)
            )
        first = second = 0.0
        for i in range(uint64(top), uint64(bottom)):
            first += signs[i, 0] * out[i, lanes[i]]
            second += signs[i, 1] * out[i, uint64(lanes[i] + 8)]
        sums[segment, 0], sums[segment, 1] = first, second


@kernel
def _apply(starts: Ints, columns: Ints, weights: Floats, a: float, x: Floats, out: Floats) -> None:
    for i in range(len(x)):
        total = 0.0
        for e in range(uint64(starts[i]), uint64(starts[i + 1])):
            total += weights[e] * x[columns[e]]
        out[i] = x[i] - a * total


@fast_kernel
def _dot(x: Floats, y: Floats) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@kernel
def bicgstab(
    starts: Ints,
    columns: Ints,
    weights: Floats,
    a: float,
    b: Floats,
    x: Floats,
    shadow: Floats,
    work: Floats,
    steps: int,
) -> bool:
    """Improve x towards (I - a W)^-1 b (van der Vorst 1992). True if x was a solution already."""
    r, p, v, t = work[0], work[1], work[2], work[3]
    n = len(b)
    _apply(starts, columns, weights, a, x, r)
    for i in range(n):
        p[i] = r[i] = b[i] - r[i]
    goal = 1e-24 * _dot(b, b)
    # The true residual cannot fall below the rounding in x, but that excuses only so much.
    if _dot(r, r) <= 4 * goal + min(1e-28 * _dot(x, x), 1e10 * goal):
        return True
    rho = _dot(shadow, r)
    for _ in range(steps):
        _apply(starts, columns, weights, a, p, v)
        alpha = rho / _dot(shadow, v)
        if not abs(alpha) < 1e100:
            break
        for i in range(n):
            x[i] += alpha * p[i]
            r[i] -= alpha * v[i]
        _apply(starts, columns, weights, a, r, t)
        omega = _dot(t, r) / _dot(t, t)
        if not abs(omega) < 1e100:
            break
        for i in range(n):
            x[i] += omega * r[i]
            r[i] -= omega * t[i]
        if _dot(r, r) <= goal:
            break
        previous, rho = rho, _dot(shadow, r)
        beta = rho / previous * alpha / omega
        for i in range(n):
            p[i] = r[i] + beta * (p[i] - omega * v[i])
    return False
