"""The symmetric weights that a conditional autoregression needs, for fitted rows and new ones."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from nearfit.errors import DataError
from nearfit.models.base import Fitted
from nearfit.models.regression.prediction.links import join_targets, targets_at_once
from nearfit.models.regression.regressors import linked_graph
from nearfit.numerics.arrays import Floats
from nearfit.numerics.threads import in_chunks
from nearfit.resampling.graphs import prediction_graph
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph


def with_binary_default(sample: Sample) -> Sample:
    if sample.setting.scaling is not None:
        return sample
    return replace(sample, setting=replace(sample.setting, scaling="binary"))


def symmetric_graph(sample: Sample) -> Graph:
    """The sample's graph, with each pair given the larger of its two weights."""
    graph = linked_graph(sample)
    W = graph.matrix
    uneven = int((abs(W - W.T) > 1e-10 * W.data.max()).sum()) // 2
    if not uneven:
        return graph
    if graph.scaling == "row":
        raise DataError(
            "A car model needs symmetric weights, and `scaling=row` makes these asymmetric. "
            "Leave `scaling=` out, or use binary, spectral or none."
        )
    note = (
        f"A car model needs symmetric weights, so {uneven:,} pairs of {graph.label} that were "
        "linked one way, or unequally, now have the larger weight both ways."
    )
    both = sparse.csr_array(W.maximum(W.T))
    return replace(
        graph,
        raw=both,
        scaling="binary" if (both.data == 1).all() else "none",
        label=f"{graph.label}, symmetrised",
        recipe=None,
        notes=(*graph.notes, note),
    )


@dataclass(frozen=True, eq=False)
class OnSymmetricGraph(Fitted):
    @cached_property
    def graph_used(self) -> Graph:
        return symmetric_graph(self.sample)

    @property
    def uses_graph(self) -> bool:
        return True

    @property
    def needs_locations(self) -> bool:
        recipe = self.sample.graph.recipe
        return recipe is not None and recipe.kind not in ("file", "block")

    @property
    def graph_notes(self) -> tuple[str, ...]:
        return self.graph_used.notes[len(self.sample.graph.notes) :]

    def links_of(self, targets: Targets) -> tuple[sparse.csr_array, Floats]:
        """The weights (m, n) from targets to the fitted rows, and each target's total weight,
        which counts other targets too where the graph was given."""
        sample, n = self.sample, self.sample.n
        graph = prediction_graph(sample, targets)
        if graph.n > n:
            links = sparse.csr_array(graph.matrix.maximum(graph.matrix.T))[n:]
            return links[:, :n], links.sum(axis=1)

        def chunk(start: int, stop: int) -> sparse.csr_array:
            joined = join_targets(sample, graph, targets.take(slice(start, stop)))
            back = sparse.csr_array((joined.weight, (joined.target, joined.row)), joined.out.shape)
            return joined.out.maximum(back)

        links = sparse.vstack(in_chunks(chunk, len(targets), targets_at_once(graph)), format="csr")
        return links, np.asarray(links.sum(axis=1))
