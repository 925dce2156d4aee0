"""What unit effects do to the scores of a dynamic panel (Yu, de Jong and Lee 2008).

Along an eigenvector of W with the eigenvalue w, an error moves the outcome h periods later by
a^h / (1 - rho w), where a = (tau + eta w) / (1 - rho w). A unit's mean holds those later outcomes,
so the demeaned L(y), L(W(y)) and Wy are related to the error, by sums over w and h. The paper's
sums over h are infinite; these run over the pairs of periods that the units really have.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray
from scipy import fft, sparse

from nearfit.errors import DataError
from nearfit.models.regression.dynamic.terms import clock
from nearfit.models.regression.problem import Problem
from nearfit.numerics.arrays import Floats
from nearfit.numerics.sparse.signs import probe_blocks
from nearfit.numerics.sparse.spectrum import Spectrum
from nearfit.resampling.sample import Sample

Nodes = NDArray[Any]

EIGENVALUE_UNITS = 400
_POWERS, _NODES, _PROBE_ENTRIES, _FEWEST_PROBES = 64, 256, 200_000, 4
_LONGEST_MEMORY = 2_000
_STEP = 1e-6


def spectral_nodes(W: sparse.csr_array, key: Floats) -> tuple[Nodes, Nodes]:
    """Nodes and weights whose sum of weight * f(node) is tr f(W).

    They are the eigenvalues; or, for many units, points on a circle around those, with the weights
    that give the traces of W's powers. ``key`` deals the probes.
    """
    if (n := W.shape[0]) <= EIGENVALUE_UNITS:
        return np.linalg.eigvals(W.toarray()), np.ones(n)
    radius, traces = Spectrum(W).radius, np.zeros(_POWERS)
    scaled = W / radius
    for probes in probe_blocks(key, max(_PROBE_ENTRIES // n, _FEWEST_PROBES)):
        walked = probes
        for power in range(1, _POWERS):
            walked = scaled @ walked
            traces[power] += np.vdot(probes, walked)
    traces[:3] = n, 0, scaled.multiply(scaled.T).sum()
    nodes = radius * np.exp(2j * np.pi * np.arange(_NODES) / _NODES)
    return nodes, fft.fft(traces, _NODES) / _NODES


def _pairs_by_distance(sample: Sample) -> Floats:
    """For h = 1, 2, ...: the mean over units of their pairs of rows h periods apart, a row."""
    layout, rules = sample.layout, sample.neighbour_rules
    assert rules is not None
    when = clock(layout.times, rules.step)
    seen = sparse.csr_array((np.ones(sample.n), (layout.unit, layout.period)))
    together = (seen.T @ sparse.diags_array(1 / np.bincount(layout.unit)) @ seen).tocoo()
    apart = when[together.col] - when[together.row]
    kept = (apart > 0) & (apart <= _LONGEST_MEMORY)
    return np.bincount(apart[kept] - 1, together.data[kept], 1) / layout.units


@dataclass(frozen=True, eq=False)
class ScoreBias:
    """Its methods take and give (tau, eta, rho), with 0 for any that a model lacks."""

    nodes: Nodes
    weights: Nodes
    pairs: Floats

    @classmethod
    def of(cls, problem: Problem) -> "ScoreBias":
        sample, layout = problem.sample, problem.sample.layout
        if problem.model.effects == "time":  # A period's mean holds no later outcome.
            return cls(np.zeros(1), np.zeros(1), np.zeros(1))
        nodes: Nodes = np.zeros(1)
        weights: Nodes = np.full(1, float(layout.units))
        common = 0.0
        if sample.has_neighbours:
            W = sample.unit_graph.matrix
            nodes, weights = spectral_nodes(W, sample.y[layout.latest])
            common = min(float(W.sum()) / layout.units, float(abs(nodes).max()))
        # Period effects take away the direction that all units share.
        lost = (problem.effects.rank - layout.units) / (layout.periods - 1)
        return cls(np.append(nodes, common), np.append(weights, -lost), _pairs_by_distance(sample))

    def _by_node(self, at: Floats) -> Nodes:
        (tau, eta, rho), w = at, self.nodes
        if np.iscomplexobj(self.weights) and abs(rho * w[0]) >= 1:
            raise DataError(f"A dynamic panel of so many units cannot have rho = {rho:.3g}.")
        a = (tau + eta * w) / (1 - rho * w)
        own = polyval(a, self.pairs) / (1 - rho * w)
        return np.array([own, w * own, w * a * own])

    def shortfall(self, at: Floats) -> Floats:
        """By how much the three scores fall short of 0 on average, were ``at`` the truth."""
        return (self._by_node(at) @ self.weights).real

    def slopes(self, at: Floats) -> Floats:
        steps = _STEP * np.eye(3)
        return np.array([self.shortfall(at + s) - self.shortfall(at - s) for s in steps]) / (
            2 * _STEP
        )

    def excess_variance(self, at: Floats) -> Floats:
        """The variance of the corrected scores, less their curvature. It is 0 in a static panel."""
        whole, now = self._by_node(at), self.nodes / (1 - at[2] * self.nodes)
        whole[2] += now
        found = ((whole * self.weights) @ whole.T).real - self.slopes(at)
        found[2, 2] -= (now**2 @ self.weights).real
        return found
