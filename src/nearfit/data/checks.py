"""Signs that a fit would mislead: collinear columns, suppression codes, a top-coded outcome."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import linalg

from nearfit.data.cells import as_numbers, counted, is_numeric, listed, recorded
from nearfit.data.dates import holds_dates
from nearfit.data.outliers import are_years
from nearfit.errors import DataError
from nearfit.numerics.arrays import Bools, Floats
from nearfit.numerics.least_squares import centred_gram

_NINES = [10.0**digits - 1 for digits in range(1, 11)]
_CENSUS = [-111_111_111.0 * digit for digit in range(2, 9)]
LOW_CODES = frozenset([-1.0, *(-nines for nines in _NINES), *_CENSUS, -999.9, -99.9, -32768.0])
_HIGH_CODES = frozenset(_NINES[2:])
# 98, 997, 8888, 99990, 999.9, 999999998: what surveys and registers write for "no value".
_LIKE_A_CODE = re.compile(r"-?(?:9+[789]|99+\d|8{2,}|7{2,}|99+0+)(?:\.9+)?")
_MOST_CODES = 4
_PROBES = 4_096
_FEWEST_AMOUNTS = 5  # distinct values; fewer are the points of a scale
_SURE_RATIO = 100
_FAR = 4  # times the range of the other values
_COLLINEAR = 1e-9


def require_full_rank(X: Floats, names: Sequence[str]) -> None:
    """Refuse collinear columns of ``X`` (n, k) by name, whatever their units or origin."""
    n, k = X.shape
    require_enough_rows(n, names)
    if k > 1 and (X[:, 0] == 1).all():
        # Most matrices are plainly of full rank, which shows without a copy of a wide one.
        gram = centred_gram(X)[1:, 1:]
        lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
        if (lengths > 1e-8 * np.sqrt(n) * np.abs(X[0, 1:])).all() and lengths.all():
            shifted = gram / lengths / lengths[:, None] - 1e-6 * np.eye(k - 1)
            if not linalg.lapack.dpotrf(shifted)[1]:
                return
    columns = np.array(X.T, dtype=np.float64, order="C")
    high, low = columns.max(axis=1), columns.min(axis=1)
    size = np.maximum(np.abs(high), np.abs(low))
    constant = np.flatnonzero(high - low <= 1e-14 * size).tolist()
    intercept = [j for j in constant if size[j] > 0][:1]
    if spare := [names[j] for j in constant if j not in intercept]:
        beside = f" and so collinear with {names[intercept[0]]!r}" if intercept else ""
        raise DataError(f"{listed(spare)}: constant in the rows used{beside}. Remove the term.")
    means = columns.mean(axis=1) if intercept else np.zeros(k)
    means[intercept] = 0
    columns -= means[:, None]
    lengths = np.sqrt(np.einsum("ij,ij->i", columns, columns))
    columns /= lengths[:, None]
    # Centring cannot bring back the digits that a far origin has cost.
    tolerance = np.maximum(_COLLINEAR, 1e-15 * size * np.sqrt(n) / lengths)
    if np.linalg.eigvalsh(columns @ columns.T)[0] > max(1e-8, k * tolerance.max() ** 2):
        return
    R = np.asarray(np.linalg.qr(columns.T, mode="r"))
    dependent = np.flatnonzero(np.abs(np.diag(R)) < np.maximum.accumulate(tolerance))
    if dependent.size:
        j = int(dependent[0])
        shares = np.linalg.solve(R[:j, :j], R[:j, j])
        involved = np.abs(shares) > 1e-5
        shift = means[j] / lengths[j] - shares @ (means / lengths)[:j]
        partners = [names[i] for i in np.flatnonzero(involved).tolist()]
        if intercept and abs(shift) * np.sqrt(n) > 1e-5:
            partners.insert(0, names[intercept[0]])
        raise DataError(
            f"{names[j]!r} is collinear with {listed(partners)}: it can be worked out from them, "
            "so their effects cannot be told apart. Remove one, or take powers of center(x)."
        )


def require_enough_rows(n: int, names: Sequence[str]) -> None:
    """Raise an error unless there are more rows than coefficients."""
    if n <= len(names):
        raise DataError(
            f"The model has {counted(len(names), 'term')} ({listed(names)}) but only {counted(n)} "
            "to fit; it needs more rows than terms. Use fewer terms, and no identifier as a factor."
        )


def refuse_suppression_codes(frame: pd.DataFrame, name: str, values: Floats, rows: Bools) -> None:
    """Stop when the chosen ``rows`` of a column seem to hold a code for "no value"."""
    for code, count, why in suspected_codes(frame, name, values, rows):
        cell = f"{code:.15g}"
        if name in frame.columns and holds_dates(frame[name]):
            cell = str(frame[name].iloc[[int(np.argmax(values == code))]].astype("string").iloc[0])
        raise DataError(
            f"Column {name!r} holds {cell} in {counted(count)}, {why}, so it looks like a code "
            f"for a missing value. {how_to_declare(name, cell)}"
        )


def how_to_declare(name: str, code: str) -> str:
    """The options that settle a suspected code."""
    option = f"`missing='{name}={code}'`"
    # Any other value, such as 0, is likely to be real in other columns.
    if code.startswith("-") or _LIKE_A_CODE.fullmatch(code):
        option = f"`missing={code}`, or for this column alone {option}"
    return f"Declare it with {option}. If it is real, say `missing='{name}='`."


def suspected_codes(
    frame: pd.DataFrame, name: str, values: Floats, rows: Bools
) -> Iterator[tuple[float, int, str]]:
    """Each value that seems to be a code for "no value", with its count and the reason.

    It is a customary code at the column's extreme, which lies far from the other values or
    recurs in the same rows of other columns; or it is any repeated value far from all the others.
    """
    if name in recorded(frame, "free_of_codes", ()):
        return
    found = {code: (n, why) for code, n, why in _customary_codes(frame, name, values, rows)}
    # A defined column's codes are sought in its sources, where `missing=` can reach them.
    if name not in recorded(frame, "defined_from", {}):
        for code in _repeated_far_values(values):
            # Nobody writes a code with many decimals; a group's measurement has them.
            is_round = abs(code - round(code, 3)) <= 1e-7 * abs(code)
            if is_round and (count := int(np.count_nonzero((values == code) & rows))):
                found.setdefault(code, (count, "far from its other values"))
    yield from ((code, *rest) for code, rest in found.items())


def _no_end_repeats(values: Floats) -> bool:
    """Whether a long column's outermost values are seen, without sorting it, to occur once each."""
    probes = np.unique(values[:: len(values) // _PROBES + 1])
    probes = probes[np.isfinite(probes)]
    if len(values) < _PROBES or len(probes) < 2 * _MOST_CODES:
        return False
    ends = values[(values <= probes[_MOST_CODES - 1]) | (values >= probes[-_MOST_CODES])]
    counts = np.unique(ends[np.isfinite(ends)], return_counts=True)[1]
    return bool(max(counts[:_MOST_CODES].max(), counts[-_MOST_CODES:].max()) == 1)


def _repeated_far_values(values: Floats) -> list[float]:
    if _no_end_repeats(values):
        return []
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return []
    # Codes hide each other, so the ordinary values are grown outwards from the densest run.
    width = max(2, len(distinct) - _MOST_CODES)
    start = int((distinct[width - 1 :] - distinct[: len(distinct) - width + 1]).argmin())
    stop = start + width
    while True:
        ordinary = distinct[start:stop]
        if start and not _stands_apart(distinct[start - 1], ordinary):
            start -= 1
        elif stop < len(distinct) and not _stands_apart(distinct[stop], ordinary):
            stop += 1
        else:
            break
    outside = [*range(start), *range(stop, len(distinct))]
    real = [distinct[at] for at in outside if distinct[at] and not _like_a_code(distinct[at])]
    codes = []
    for at in outside:
        value = float(distinct[at])
        # What most rows hold is the column's usual value, as 0 is for the year of a renovation.
        is_amount = len(ordinary) >= _FEWEST_AMOUNTS and 2 * counts[at] <= len(values)
        alone = all(other == value or abs(other - value) > np.ptp(ordinary) for other in real)
        if counts[at] > 1 and alone and (is_amount or _like_a_code(value)):
            codes.append(value)
    return codes


def _like_a_code(value: float) -> bool:
    return bool(_LIKE_A_CODE.fullmatch(f"{value:.15g}"))


def _stands_apart(value: float, ordinary: Floats) -> bool:
    """Whether a value lies far outside the sorted, distinct ``ordinary`` ones."""
    low, high = ordinary[0], ordinary[-1]
    if _like_a_code(value):
        return _beyond(value, np.quantile(ordinary, [0, 0.1, 0.9, 1]), is_scale=False)
    if value == 0 and are_years(ordinary):
        return True
    if max(low - value, value - high) <= _FAR * (high - low):
        return False
    # Skewed amounts, such as a capital's density in each year of a panel, are judged by ratios too.
    if value > high > 0 and low >= 0:
        return bool(value / high > min(high / ordinary[ordinary > 0][0], _SURE_RATIO))
    return True


def _customary_codes(
    frame: pd.DataFrame, name: str, values: Floats, rows: Bools
) -> Iterator[tuple[float, int, str]]:
    used = values if rows.all() else values[rows]
    for code, customary in (
        (np.fmin.reduce(used), LOW_CODES),
        (np.fmax.reduce(used), _HIGH_CODES),
    ):
        if code not in customary:
            continue
        coded = (values == code) & rows
        others = values[(values != code) & np.isfinite(values)]
        if _lies_far(code, others):
            why = "far from its other values"
        elif partners := _recurs(frame, name, code, coded, others):
            why = f"as {listed(partners, 3)} do in the same rows"
        else:
            continue
        yield float(code), int(coded.sum()), why


def far_codes(values: Floats) -> list[float]:
    """The customary codes that would be taken for such beside these finite values."""
    quantiles, is_scale = np.quantile(values, [0, 0.1, 0.9, 1]), pd.unique(values).size < 5
    far = [code for code in sorted(LOW_CODES | _HIGH_CODES) if _beyond(code, quantiles, is_scale)]
    return [*far, 0.0] if values.min() > 0 and not is_scale and are_years(values) else far


def may_hide_codes(values: Floats) -> bool:
    """Whether a negative code among these values would be no amount and no point on a scale."""
    return bool(pd.unique(values).size >= 5 and values.min() >= 0)


def _lies_far(code: float, others: Floats) -> bool:
    return bool(others.size) and code in far_codes(others)


def _beyond(code: float, quantiles: Floats, is_scale: bool) -> bool:
    if is_scale and abs(code) < 99:
        return False  # -1, 0 and 1 are a scale
    low, tenth, ninetieth, high = quantiles
    gap = low - code if code < 0 else code - high
    if code < 0 <= low:
        return bool(gap > ninetieth - tenth and gap > 5)
    return bool(gap > 3 * (high - low))


def _recurs(frame: pd.DataFrame, name: str, code: float, coded: Bools, others: Floats) -> list[str]:
    if code > 0 or not may_hide_codes(others):
        return []
    partners = []
    for other, series in frame.items():
        if other != name and is_numeric(series):
            values = as_numbers(series)
            shared = (values[coded] == code).mean() > 0.5
            if shared and may_hide_codes(values[(values != code) & np.isfinite(values)]):
                partners.append(str(other))
    return partners if len(partners) * coded.sum() >= 2 else []


def top_coding_note(name: str, values: Floats) -> list[str]:
    """A note when many more rows sit at the maximum than at the values just below it."""
    top = np.fmax.reduce(values)
    count = int(np.count_nonzero(values == top))
    if count < max(5, 0.005 * values.size):
        return []
    _, counts = np.unique(values[values <= top], return_counts=True)
    if counts.size < 15 or count < 3 * counts[-6:-1].max():
        return []
    return [
        f"{name} piles up at its maximum, {top:,.12g}, in {count:,} of {counted(values.size)}."
        " It may be top-coded, which weakens effects and caps predictions."
    ]
