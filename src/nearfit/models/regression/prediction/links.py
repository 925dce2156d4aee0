"""How new rows are linked to the fitted ones."""

from scipy import sparse

from nearfit.numerics.threads import in_chunks
from nearfit.resampling.graphs import prediction_graph
from nearfit.resampling.protocol import Targets
from nearfit.resampling.sample import Sample
from nearfit.space.graph import Graph
from nearfit.space.join import Joined, join_alone

_LINKS_AT_ONCE = 120_000


def targets_at_once(graph: Graph) -> int:
    return max(100, _LINKS_AT_ONCE // max(int(graph.counts.max()), 6))


def join_targets(sample: Sample, graph: Graph, targets: Targets) -> Joined:
    """How each target, on its own, joins a graph of the sample's rows."""
    places = sample.locations if graph.recipe and graph.recipe.kind != "block" else None
    # Rows in a crowd are told apart by their content, which must be what a saved model keeps.
    encoder = sample.design.encoder
    frame = sample.frame[[*dict.fromkeys(encoder.outcome_columns + encoder.columns)]]
    return join_alone(
        graph,
        places,
        targets.locations if places else None,
        frame=frame if places else sample.frame,
        target_frame=targets.frame,
        ids=sample.ids if sample.twins is None else sample.units,
        target_ids=targets.ids(sample) if sample.twins is None else targets.units(sample),
    )


def links_of(sample: Sample, targets: Targets) -> sparse.csr_array:
    """The targets' weights on the fitted rows, and then on each other if the weights were given."""
    graph = prediction_graph(sample, targets)
    if graph.n > sample.n:
        return graph.matrix[sample.n :]

    def chunk(start: int, stop: int) -> sparse.csr_array:
        return join_targets(sample, graph, targets.take(slice(start, stop))).out

    return sparse.vstack(in_chunks(chunk, len(targets), targets_at_once(graph)), format="csr")
