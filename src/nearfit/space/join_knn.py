"""Joining new rows to nearest-neighbour weights, with or without an adaptive kernel."""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from nearfit.numerics.arrays import Bools, Floats, Ints
from nearfit.space.distance import adaptive_kernel, link_lengths, longest_links
from nearfit.space.join_distance import pairs_within
from nearfit.space.join_parts import Joined, JoinRows, Marked, scaled_rows
from nearfit.space.knn import TIE, Links, find_crowds, share_ties
from nearfit.space.links import (
    check_links,
    from_pairs,
    hash_content,
    keep_links,
    origins_of,
    with_values,
)
from nearfit.space.locations import Locations
from nearfit.space.neighbours import check_enough, widening_search
from nearfit.space.recipes import Recipe


class Nearest:
    """Links from targets to their ``k`` nearest rows, by the rules of ``knn_links``."""

    def __init__(self, rows: JoinRows, k: int) -> None:
        self.rows, self.places, self.k = rows, rows.places, k
        crowds = find_crowds(self.places, k, rows.units, partial(hash_content, rows.frame))
        self.mass = crowds.mass(len(self.places)) if crowds else np.ones(len(self.places))
        self.members = np.flatnonzero(self.mass)
        self.tree = (self.places.take(self.members) if crowds else self.places).tree

    def links(self, new: Locations, own: Ints, which: Ints) -> sparse.csr_array:
        """Weights that sum to ``k`` for the targets ``which``; ``own`` holds every one's unit."""
        check_enough(self.k, self.rows.units, own[which])
        found: list[Links] = []
        counts: list[int] = []

        def settle(targets: Ints, chords: Floats, candidates: Ints) -> Bools:
            ends, last = self.members[candidates], candidates.shape[1] == len(self.members)
            allowed = self.mass[ends] * (self.rows.units[ends] != own[targets, None])
            weights, done = share_ties(chords, allowed, self.k, self.places.resolution, last)
            linked = weights > 0
            found.append((targets.repeat(linked.sum(axis=1)), ends[linked], weights[linked]))
            counts.append(len(found[-1][0]))
            check_links(sum(counts))
            return done

        widening_search(self.tree, new.points, which, self.k + 1, settle)
        origins, ends, weights = (np.concatenate(part) for part in zip(*found, strict=True))
        return from_pairs(origins, ends, len(new), weights, len(self.places))


class Circles:
    """Finds the rows whose own circle holds a target.

    Rows with radii within a factor of two share a tree. Few rows can be much nearer to each other
    than their k-th distances, so each search finds little that it must discard, and a remote row
    widens no search but its own.
    """

    def __init__(self, points: Floats, radii: Floats, rows: Ints) -> None:
        size = np.frexp(radii[rows])[1]
        self.radii = radii
        self.classes = [rows[size == each] for each in np.unique(size)]
        self.trees = [cKDTree(points[members], balanced_tree=False) for members in self.classes]

    def holding(self, new: Locations) -> Links:
        """Target, row and chord, sorted by target and then row."""
        found: list[Links] = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0))]
        for members, tree in zip(self.classes, self.trees, strict=True):
            radii = self.radii[members]
            target, member, chord = pairs_within(tree, new, radii.max())
            inside = np.flatnonzero(chord <= radii[member])
            found.append((target[inside], members[member[inside]], chord[inside]))
        target, row, chord = (np.concatenate(part) for part in zip(*found, strict=True))
        order = np.argsort(target * len(self.radii) + row)
        return target[order], row[order], chord[order]


class NearestJoin:
    """A row's links at its k-th distance share the weight that nearer ones leave ``spare``.

    A target at that distance takes a share of it, and a nearer target takes 1.
    """

    def __init__(self, raw: sparse.csr_array, recipe: Recipe, rows: JoinRows) -> None:
        assert recipe.k is not None
        self.rows, self.places, self.kernel = rows, rows.places, recipe.kernel
        self.nearest = Nearest(rows, recipe.k)
        places, mass, origins = self.places, self.nearest.mass, origins_of(raw)
        lengths = link_lengths(raw, places)
        self.longest = longest_links(raw, lengths)
        kth = places.chord(self.longest)
        slack = kth * TIE + places.resolution
        self.inner = kth - slack
        tied = places.chord(lengths) >= self.inner[origins]
        shares = with_values(raw, raw.data / self._fade(lengths, self.longest[origins]))
        self.spare = with_values(raw, shares.data * tied).sum(axis=1).round(9)
        # Within a crowd, a target meets the crowd's sample, as each of its rows meets a ring.
        ringed = (self.inner <= 0) & (mass != 1)
        stands_for = np.where(ringed[origins], 1, mass[raw.indices])
        self.sharers = with_values(raw, stands_for * tied).sum(axis=1)
        self.tied = Marked(raw, tied)
        self.nearer = keep_links(shares, ~tied) if self.kernel else None
        open_rows = np.flatnonzero((self.spare > 0) & ~(ringed & (mass == 0)))
        self.circles = Circles(places.points, kth + slack, open_rows)

    def __call__(self, targets: JoinRows) -> Joined:
        new = targets.places.to_crs(self.places.crs)
        out = self.nearest.links(new, targets.units, new.tree.indices)
        target, row, chord = self.circles.holding(new)
        strangers = targets.units[target] != self.rows.units[row]
        target, row, chord = target[strangers], row[strangers], chord[strangers]
        spare = self.spare[row]
        weight = np.where(chord < self.inner[row], 1, spare / (self.sharers[row] + 1))
        factor = np.maximum(1 - weight / spare, 0)
        if self.nearer is None:
            return Joined(out, target, row, weight, *self.tied.multiply(row, factor))

        # A row that loses its furthest links draws its kernel in, and all its weights are new.
        shrinks, length = factor == 0, self.places.arc(chord)
        scale, change = self.tied.multiply(row, np.where(shrinks, 1, factor))
        kept = scaled_rows(self.nearer, shrinks.astype(float), row)
        kept, longest = self._faded(kept, self.places.take(row), length)
        weight *= self._fade(length, np.where(shrinks, longest, self.longest[row]))
        out = self._faded(out, new, np.zeros(len(new)))[0]
        return Joined(out, target, row, weight, scale * ~shrinks, change + kept)

    def _faded(
        self, links: sparse.csr_array, starts: Locations, at_least: Floats
    ) -> tuple[sparse.csr_array, Floats]:
        """Links times the kernel, and each row's bandwidth."""
        lengths = link_lengths(links, self.places, starts)
        longest = np.maximum(longest_links(links, lengths), at_least)
        fade = self._fade(lengths, longest[origins_of(links)])
        return with_values(links, links.data * fade), longest

    def _fade(self, lengths: Floats, longest: Floats) -> Floats:
        if self.kernel is None:
            return np.ones(len(lengths))
        longest = np.maximum(longest, lengths)
        return adaptive_kernel(self.kernel, lengths, longest, self.places.resolution)
