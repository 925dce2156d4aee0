import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import TESTS, reference_cases

from nearfit.data.catalogue import EXAMPLES
from nearfit.data.checks import require_full_rank
from nearfit.data.design import build_design
from nearfit.data.encoder import Encoder
from nearfit.data.read import read
from nearfit.errors import DataError
from nearfit.storage.format1 import _FORMULA_LACKS

N = 120


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.lognormal(size=N),
            "x": rng.uniform(1, 9, N),
            "z": rng.normal(size=N),
            "kind": rng.choice(["flat", "house", "villa"], N, p=[0.5, 0.3, 0.2]),
            "side": rng.choice(["east", "west"], N),
            "year": rng.choice([2001, 2002, 2003], N),
            "sold": pd.date_range("2020-01-01", periods=N).strftime("%Y-%m-%d"),
        }
    )


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x + I(x**2) + np.log(x) + log10(x) + exp(z)",
        "C(year) + kind",
        "kind * x",
        "kind:x",
        "kind * side",
        "0 + kind + side",
        "kind:side - 1",
        "kind + kind:side",
        "(x + z + side)**2",
        "C(kind, contr.treatment('house'))",
        "C(kind, contr.sum) * x",
        "C(kind, Sum) * C(side, Sum)",
        "0 + C(kind, contr.sum)",
        "C(year)/x",
        "kind/side/x",
        "(kind + side)/x",
        "np.arcsinh(z)",
        "bs(x, df=6)",
        "bs(x, knots=[3, 5], degree=2)",
        "poly(x, 3)",
        "center(x) + scale(z) + I(center(x)**2)",
    ],
)
def test_names_and_values_match_formulaic(frame, right):
    expected = formulaic.model_matrix(right, frame.astype({"kind": object, "side": object}))
    design = build_design(f"y ~ {right}", frame)
    assert sorted(design.names) == sorted(expected.columns)
    assert_allclose(design.X, expected[list(design.names)].to_numpy(float), atol=1e-12)


def test_natural_spline_spans_formulaics_and_leaves_room_for_the_intercept(frame):
    design = build_design("y ~ cr(x, knots=[3, 5, 7])", frame)
    theirs = formulaic.model_matrix("0 + cr(x, knots=[3, 5, 7])", frame).to_numpy()
    require_full_rank(design.X, design.names)
    assert design.X.shape == theirs.shape
    assert_allclose(design.X @ np.linalg.lstsq(design.X, theirs)[0], theirs, atol=1e-10)


def test_lucas_names_are_those_of_the_reference_answers():
    sales = read("example:lucas")
    design = build_design(EXAMPLES["lucas"].formula, sales)
    assert_array_equal(design.X[:, [1, -1]], np.column_stack([sales.age, sales.syear == 1998]))
    cases = json.dumps([case for id_, case in reference_cases("ml").items() if "lucas" in id_])
    assert len(design.names) == 13
    assert all(f'"{name}"' in cases for name in design.names)
    assert design.notes == ()
    assert design.encoder.log_outcome == "price"
    assert design.encoder.term_of[-1] == "C(syear)"
    assert design.encoder.variables_of[:3] == ((), ("age",), ("age",))
    assert design.encoder.numeric_columns == ("age", "lotsize", "rooms", "TLA", "beds")


def test_order_odd_names_case_and_offsets(frame):
    odd = frame.rename(columns={"x": "Median income", "z": "he_kika.x", "year": "class"})
    design = build_design(
        "Y ~ he_kika.x:class + log(`median income`) + I(he_kika.x**2) + offset(log(class))", odd
    )
    assert design.names[1:] == ("he_kika.x:class", "log(`median income`)", "I(he_kika.x ** 2)")
    assert design.encoder.columns == ("he_kika.x", "class", "Median income")
    assert_allclose(design.offset, np.log(frame.year))


def test_integers_do_not_overflow(frame):
    frame["big"] = (frame.x * 1e7).astype(np.int32)
    assert_allclose(build_design("y ~ I(big**3)", frame).X[:, 1], frame.big.astype(float) ** 3)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"x \*\* 2"),
        ("y ~ x/z", r"I\(x/z\)"),
        ("y ~ x - z", "does not have"),
        ("y ~ kindd", "Did you mean 'kind'"),
        ("y ~ log(z)", r"log\(z\) is undefined in \d+ rows.*`where='z > 0'`.*log1p"),
        ("log(y) ~ x + y", "also on the right"),
        ("I(0 * y) ~ x", "constant"),
        ("y ~ C(x)", "more rows than terms"),
        ("y ~ C(x):C(z)", "limit is 2,000 columns"),
        ("y ~ C(kind, ref='hut')", "no level 'hut'"),
        ("y ~ bs(x, df=100000000)", "whole number"),
        ("y ~ poly(year, 3)", "distinct values"),
        ("y ~ I(x * 9**9**9)", "No rows are left"),
        ("y ~ " + "*".join(f"(a{i} + b{i})" for i in range(40)), "too large"),
        ("y ~ I(" + "-" * 5000 + "x)", "Cannot read|nest"),
        ("y ~ I(x - x.mean())", "not allowed"),
        ("y ~ np.cumsum(x)", "not allowed"),
        ("y ~ I(x[0])", "not allowed"),
        ("y ~ I(__import__('os'))", "not allowed"),
        ("y ~ I(x.__class__)", "no column"),
        ("y ~ I((lambda: x)())", "not allowed|Cannot read"),
        ("y ~ I(sold > 2020)", "holds dates"),
        ("y ~ . + x/z", r"I\(x/z\)"),
        ("y ~ . - xx", "no column 'xx'"),
        ("y ~ x | .", "only before the first"),
        ("y ~ x/kind", r"I\(x/kind\)"),
        ("y ~ x/100", r"I\(x/100\)"),
        ("y ~ C(kind, contr.helmert)", "contr.sum"),
        ("y ~ x +", "Cannot read"),
        ("y ~ x + (z | kind)", "random intercept"),
        ("y ~ x | kind | side", "in that order"),
        ("y ~ x | z ~ year | kind", "in that order"),
        ("y ~ x | (z ~ year)", "no brackets"),
        ("y ~ x |", "in that order"),
        ("y ~ x | kind[z]", "Varying slopes"),
        ("y ~ x | bs(z)", "no categories"),
        ("y ~ x | y", "explain itself"),
        ("y ~ x | z ~ 1", "name no column"),
        ("y ~ x | z ~ log(y)", r"instrument log\(y\) is made from the outcome"),
        ("y ~ x | z ~ year + X", "instrument X is also a regressor"),
        ("y ~ x | z ~ z", "instrument z is also a regressor"),
        ("y ~ kind:side | z ~ kind", "instrument kind is also a regressor"),
        ("y ~ x | z ~ I(0 * year)", "is constant"),
        ("y ~ x + z | z ~ year", "z is both"),
        ("y x", "one ~"),
    ],
)
def test_refusals(frame, formula, message):
    with pytest.raises(DataError, match=message):
        build_design(formula, frame)


def test_each_dropped_row_is_counted_once_and_teaches_nothing(frame):
    frame.loc[[0, 1], "y"] = np.nan
    frame.loc[[1, 2], "x"] = np.inf
    frame.loc[3, "kind"] = "N/A"
    frame.loc[4, "z"] = 0
    frame.loc[5, "x"] = 0  # its log is undefined, but the row goes anyway
    lost = {"blank location": np.isin(np.arange(N), [0, 5])}
    design = build_design("y ~ center(log(x)) + kind + I(x / z)", frame, required=lost)
    assert design.dropped == {
        "blank location": 2,
        "blank or infinite y": 1,
        "blank or infinite x": 1,
        "blank or infinite kind": 1,
        "undefined I(x / z)": 1,
    }
    assert_array_equal(design.rows, np.arange(6, N))
    assert design.X[:, 1].mean() == pytest.approx(0, abs=1e-12)
    for_trees = build_design("y ~ x + kind", frame, keep_blank_predictors=True)
    assert for_trees.dropped == {"blank or infinite y": 2}
    assert np.isnan(for_trees.X).sum() == 3


def test_a_numeric_column_never_turns_into_a_factor(frame):
    frame["x"] = frame.x.astype(str)
    frame.loc[7, "x"] = "n/a"
    assert build_design("y ~ x", frame).dropped == {"blank or infinite x": 1}
    frame.loc[7, "x"] = "4.o"
    with pytest.raises(DataError, match=r"'4\.o' in data row 8"):
        build_design("y ~ x", frame)


def test_notes_on_postcodes_and_top_coding(frame):
    design = build_design("y ~ zipcode", frame.assign(zipcode=frame.year, y=frame.y.clip(upper=3)))
    assert len(design.names) == 3
    assert "top-coded" in design.notes[0]
    assert "postcode" in design.notes[1]
    assert not design.encoder.encode(pd.DataFrame({"zipcode": ["02002"]})).flags


def test_suppression_codes_stop_a_fit_only_when_far_or_recurring(frame):
    frame["age"] = np.arange(N) - 1
    frame["income"] = np.where(frame.index == 9, -1, 20_000 + 1_000 * frame.x)
    assert build_design("y ~ age + I(2 * (x > 5) - 1)", frame).dropped == {}
    with pytest.raises(DataError, match=r"'income' holds -1 in 1 row.*`missing="):
        build_design("y ~ income", frame)
    assert build_design("y ~ income", read(frame, missing="income=")).dropped == {}
    frame["jobless"], frame["workers"] = np.arange(N), np.arange(N) + 9
    frame.loc[[3, 4], ["jobless", "workers"]] = -1
    with pytest.raises(DataError, match="same rows"):
        build_design("y ~ rate", read(frame, define="rate=jobless/workers"))
    declared = read(frame, missing=-1, define="rate=jobless/workers")
    assert build_design("y ~ rate", declared).dropped == {"blank or infinite rate": 2}


def test_collinear_columns_are_named_whatever_their_units(frame):
    for formula in ("y ~ I(x * 1e4 + 5e4) + I(z / 1e12) + year + I(year**2)", "y ~ 0 + kind"):
        design = build_design(formula, frame)
        require_full_rank(design.X, design.names)
    for formula, message in {
        "y ~ x + z + I(x * 1e4 + 5e4)": r"collinear with 'Intercept', 'x':",
        "y ~ x + I(x / 3 + 1e10)": "collinear with 'Intercept', 'x':",
        "y ~ x + year + z + I(x - z)": "collinear with 'x', 'z':",
        "y ~ I(x > 0)": "constant",
    }.items():
        design = build_design(formula, frame)
        with pytest.raises(DataError, match=message):
            require_full_rank(design.X, design.names)


def test_unseen_levels_get_the_average_or_for_time_the_latest(frame):
    design = build_design("y ~ kind * x + C(year)", frame)
    new = pd.DataFrame({"kind": ["hut", " VILLA"], "x": [2.0, 1.0], "year": [2009, 1990]})
    encoded = design.encoder.encode(new)
    house, villa = design.X[:, 1:3].mean(axis=0)
    assert_allclose(encoded.X[0], [1, house, villa, 2, 2 * house, 2 * villa, 0, 1])
    assert_allclose(encoded.X[1], [1, 0, 1, 1, 0, 1, *design.X[:, -2:].mean(axis=0)])
    assert_array_equal(encoded.flags["unseen level of kind"], [True, False])
    assert encoded.flags["unseen level of C(year)"].all()


def test_every_new_row_is_encoded_on_its_own(frame):
    formula = "log(y) ~ bs(x, 5) + cr(z, 3) + poly(z, 2):kind + scale(log(x)) + sold"
    encoder = build_design(formula, frame).encoder
    new = frame.head(5).assign(x=[50, np.nan, -1, 3, 4], z=[0, 0, 0, 9, 0])
    encoded = encoder.encode(new)
    assert_array_equal(np.isfinite(encoded.X).all(axis=1), [True, False, False, True, True])
    assert_array_equal(np.any(list(encoded.flags.values()), axis=0), [1, 1, 1, 1, 0])
    assert_array_equal(encoded.X, np.vstack([encoder.encode(new[i : i + 1]).X for i in range(5)]))
    assert encoder.encode(new[:0]).X.shape == (0, len(encoder.names))
    with pytest.raises(DataError, match="no column 'z'"):
        encoder.encode(new.drop(columns="z"))
    with pytest.raises(DataError, match="a date is needed"):
        encoder.encode(new.assign(sold=2020))


def test_a_fold_drops_what_is_constant_in_it(frame):
    part = frame[(frame.kind == "flat") & (frame.year == 2001)]
    design = build_design("y ~ C(kind, ref='villa') * x + year + bs(year, 4)", part, fold=True)
    assert design.names == ("Intercept", "x")
    assert_array_equal(design.encoder.encode(frame).X[:, 1], frame.x)


def test_the_committed_state_still_opens(frame):
    saved = json.loads((TESTS / "data_layer/encoder_v1.json").read_text())
    encoder = Encoder.from_state(_FORMULA_LACKS | saved["state"])
    assert_allclose(encoder.encode(pd.DataFrame(saved["rows"])).X, saved["X"], atol=1e-12)
    design = build_design(encoder.formula, frame)
    reopened = Encoder.from_state(
        json.loads(json.dumps(design.encoder.to_state(), allow_nan=False))
    )
    assert reopened == design.encoder
    assert_array_equal(reopened.encode(frame).X, design.X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outcome": "open('file', 'w')"}, "not allowed"),
        ({"version": 2}, "newer"),
        ({"variables": {}}, "damaged"),
        ({"moments": {}}, "damaged"),
        ({"columns": 3}, "damaged"),
    ],
)
def test_a_changed_state_is_refused(frame, change, message):
    state = build_design("y ~ center(x)", frame).encoder.to_state()
    with pytest.raises(DataError, match=message):
        Encoder.from_state(state | change)
