"""Joining new rows to weights that reach a fixed distance."""

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from nearfit.numerics.arrays import Floats, Ints
from nearfit.space import distance
from nearfit.space.join_parts import Joined, JoinRows, Marked
from nearfit.space.lengths import in_map_units
from nearfit.space.links import (
    MAX_LINKS,
    check_links,
    from_pairs,
    keep_links,
    origins_of,
    with_values,
)
from nearfit.space.locations import Locations
from nearfit.space.recipes import Recipe


def pairs_within(tree: cKDTree, targets: Locations, reach: float) -> tuple[Ints, Ints, Floats]:
    """The target, the point of the tree and their chord, for all pairs within ``reach``."""
    if tree.n * len(targets) > MAX_LINKS:
        check_links(len(targets) * distance.mean_within(tree, targets, reach))
    pairs = targets.tree.sparse_distance_matrix(tree, reach, output_type="ndarray")
    return pairs["i"], pairs["j"], pairs["v"]


class BandJoin:
    """``band`` and fixed kernels, whose links are mutual and leave all others as they were."""

    def __init__(self, raw: sparse.csr_array, recipe: Recipe, rows: JoinRows) -> None:
        self.rows, self.places, self.recipe = rows, rows.places, recipe
        given = in_map_units(recipe.distance or 0.0, self.places)
        # The shortest band that leaves no islands is as long as its longest link.
        self.band = given or float(distance.link_lengths(raw, self.places).max(initial=0))

    def __call__(self, targets: JoinRows) -> Joined:
        links, lengths = self.within(targets)
        if kernel := self.recipe.kernel:
            weights = distance.fixed_kernel(kernel, lengths, self.band, self.places.resolution)
            links = with_values(links, weights)
        kept = self.rows.strangers(links, targets) & (links.data > 0)
        return Joined.mutual(keep_links(links, kept))

    def within(self, targets: JoinRows) -> tuple[sparse.csr_array, Floats]:
        """Links from targets to all rows in the band, and their lengths."""
        new = targets.places.to_crs(self.places.crs)
        reach = distance.band_reach(self.places, self.band)
        target, row, _ = pairs_within(self.places.tree, new, reach)
        links = from_pairs(target, row, len(new), columns=len(self.places))
        return links, distance.link_lengths(links, self.places, new)


class InverseJoin(BandJoin):
    """``inverse``. Rows at one place draw closer when a target becomes the nearest other place."""

    def __init__(self, raw: sparse.csr_array, recipe: Recipe, rows: JoinRows) -> None:
        super().__init__(raw, recipe, rows)
        places, resolution = self.places, self.places.resolution
        links = distance.band_links(places, self.band)
        lengths = distance.link_lengths(links, places)
        self.closest = distance.closest_apart(links, lengths, self.band, resolution)
        together = distance.link_lengths(raw, places) <= resolution
        self.together = Marked(raw, together)
        self.has_company = np.diff(keep_links(raw, together).indptr) > 0

    def __call__(self, targets: JoinRows) -> Joined:
        links, lengths = self.within(targets)
        target, row, power = origins_of(links), links.indices, self.recipe.power
        together = lengths <= self.places.resolution
        own_closest = distance.closest_apart(links, lengths, self.band, self.places.resolution)
        strangers = self.rows.strangers(links, targets)
        out, back = (
            strangers * distance.inverse_power(np.where(together, closest / 2, lengths), power)
            for closest in (own_closest[target], self.closest[row])
        )
        closer = self.has_company[row] & ~together & (lengths < self.closest[row])
        factor = np.ones(links.nnz)
        factor[closer] = distance.inverse_power(lengths[closer] / self.closest[row[closer]], power)
        changed = strangers | closer
        scale, change = self.together.multiply(row[changed], factor[changed])
        out = keep_links(with_values(links, out), strangers)
        return Joined(out, target[changed], row[changed], back[changed], scale, change)
