"""The statistics of a ratio study."""

import numpy as np
import pandas as pd
import pytest

import nearfit as nf
from nearfit.stats.ratio_study import IAAO_RANGES


def test_lucas_assessments_match_assesspy():
    sales = nf.read("example:lucas")
    found = nf.ratio_study(sales["avalue"], sales["price"])
    # assesspy 2.0.2: cod, prd and prb of (avalue, price).
    assert found.cod.estimate == pytest.approx(15.986023699657302, rel=1e-9)
    assert found.prd.estimate == pytest.approx(1.0080237190379917, rel=1e-9)
    assert found.prb.estimate == pytest.approx(0.003397143118881841, rel=1e-9)


def sales(parcels, random):
    """Two sales a parcel, whose errors are mostly shared, and slightly regressive values."""
    worth, own = random.normal(0, [[0.5], [0.2]], (2, parcels)).repeat(2, axis=1)
    prices = np.exp(12 + worth + random.normal(0, 0.08, 2 * parcels))
    return np.exp(12 + 0.85 * worth + own), prices, np.arange(parcels).repeat(2)


def test_intervals_cover_despite_repeat_sales():
    random = np.random.default_rng(0)
    truth = nf.ratio_study(*sales(200_000, random))
    draws = [nf.ratio_study(*sales(150, random)) for _ in range(600)]
    for name in IAAO_RANGES:
        wanted, found = getattr(truth, name).estimate, [getattr(d, name) for d in draws]
        # Three standard errors either side of 95%.
        assert 0.923 < np.mean([e.low <= wanted <= e.high for e in found]) < 0.977, name


def test_series_are_paired_by_index_and_others_refused():
    values, prices, parcels = map(pd.Series, sales(40, np.random.default_rng(0)))
    expected = nf.ratio_study(values.to_numpy(), prices.to_numpy(), parcels.to_numpy())
    assert nf.ratio_study(values, prices.sort_values(), parcels[::-1]) == expected
    for other in (prices.set_axis(prices.index + 1), prices[:-1], pd.concat([prices, prices])):
        for pair in ((values, other), (other, values)):
            with pytest.raises(nf.DataError, match="does not match"):
                nf.ratio_study(*pair)
    with pytest.raises(nf.DataError, match="could follow either"):
        nf.ratio_study(values, prices[::-1], parcels.to_numpy())


def test_whatever_takes_a_series_and_a_graph_pairs_them_by_index():
    table = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=["x", "y", "v"])
    table = table.set_axis(table.index * 2 + 100).assign(code=[f"c{i}" for i in range(30)])
    graph = nf.weights(nf.read(table, coords=("x", "y"), crs="planar"), "knn:4", id="code")
    labelled = nf.Graph.from_scipy(graph.raw, table["code"])
    by_code = table.set_index("code")["v"].sort_values().rename_axis(None)
    for call in (
        nf.moran,
        nf.geary,
        lambda v, g: nf.local_moran(v, g, permutations=0).value.tolist(),
        lambda v, g: g.lag(v).tolist(),
        lambda v, g: nf.simulate_lag(g, 0.5, v, seed=0).tolist(),
        lambda v, g: nf.simulate_error(g, 0.5, v, seed=0).tolist(),
    ):
        expected = call(table["v"].to_numpy(), graph)
        assert call(table["v"].sort_values(), graph) == expected
        assert call(by_code, graph) == call(by_code, labelled) == expected
        with pytest.raises(nf.DataError, match="does not match"):
            call(table["v"].set_axis(table.index + 2), graph)


def test_bad_ratios_are_refused():
    with pytest.raises(nf.DataError, match="above zero"):
        nf.ratio_study(np.ones(9), np.arange(9.0))
    with pytest.raises(nf.DataError, match="at least 5 parcels"):
        nf.ratio_study(np.ones(9), np.ones(9), np.arange(9) % 3)
