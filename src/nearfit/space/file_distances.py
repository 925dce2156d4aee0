"""Whether a GWT file's third column holds distances, as GeoDa writes it, and not weights."""

import numpy as np
from scipy import sparse

from nearfit.numerics.arrays import Floats, Ints
from nearfit.space.links import origins_of
from nearfit.space.locations import Locations

_PROBES = 2_000
_LIKE_LENGTHS = 0.92  # Lengths of shared borders also rise with distance, but far more loosely.
_ROUNDING = 1e-3
_FEWEST_VALUES = 10


def are_distances(links: sparse.csr_array, positions: Ints, places: Locations | None) -> bool:
    """``positions`` gives the row of ``links`` for each of the ``places``."""
    chosen = np.linspace(0, links.nnz - 1, min(links.nnz, _PROBES)).astype(np.intp)
    first, second, values = origins_of(links)[chosen], links.indices[chosen], links.data[chosen]
    if places is not None:
        known = np.flatnonzero(~places.blank)
        placed = places.take(known)
        points = placed.xy if placed.metric == "unstated" else placed.points
        at = np.full((links.shape[0], points.shape[1]), np.nan)
        at[positions[known]] = points
        if _follow(values, np.linalg.norm(at[first] - at[second], axis=1)):
            return True
    return _form_triangles(links, first, second, values)


def _follow(values: Floats, lengths: Floats) -> bool:
    """Whether the values rise with the lengths, in any unit and to any power."""
    usable = (values > 0) & (lengths > 0)
    logs = np.log([values[usable], lengths[usable]])
    if usable.sum() < 3 or np.ptp(logs, axis=1).min() < _ROUNDING:
        return False
    return bool(np.corrcoef(logs)[0, 1] > _LIKE_LENGTHS)


def _form_triangles(links: sparse.csr_array, first: Ints, second: Ints, values: Floats) -> bool:
    """Among three linked rows, no distance exceeds the other two together, though some come near.

    Weights either break that rule or are too even to come near it.
    """
    closing = links[first].multiply(links[second] > 0).tocoo()
    if closing.nnz < _FEWEST_VALUES or len(np.unique(values)) < _FEWEST_VALUES:
        return False
    sides = np.array([values[closing.row], closing.data, links[second[closing.row], closing.col]])
    longest = sides.max(axis=0)
    return bool(0.98 < (longest / (sides.sum(axis=0) - longest)).max() < 1 + _ROUNDING)
