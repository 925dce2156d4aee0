"""The lines of a table that are not its data: titles, labels, units, totals and remarks."""

import re

import numpy as np
import pandas as pd

from nearfit.data.cells import Numerals, is_numeric
from nearfit.numerics.arrays import Bools, Floats, Ints

_ROWS_TO_JUDGE = 100
_LONGEST_UNIT = 6
_YEAR = r"(19|20)\d\d"
_REMARK = r"(?i)(notes?|sources?|quelle|fuente|lähde|last updated?)\s*:|#|```"
_SENTENCE = r"\s.*\s|: |:$"
# These are nobody's name. "Total" is also a brand, and "Sum" a village, so among the data
# their rows must add up.
_SURELY_TOTAL = r"(grand |sub-? ?)totals?|(zwischen|gesamt)summe|insgesamt|yhteensä"
_SUM = r"tota(ls?|le|lt|al)|sum(m[ae])?|gesamt"
_TOTAL = rf"{_SURELY_TOTAL}|{_SUM}|all|overall|average|mean"
_NESTED_TOTALS = 200


def header_row(grid: pd.DataFrame, counts: Ints) -> int:
    """The header's position, given how many cells each line fills."""
    used = np.flatnonzero(counts)
    # A title fills a cell or two; the header fills most of them.
    header = int(used[np.argmax(counts[used] > (np.median(counts[used]) + 1) / 2)])
    # Two names over lines of three cells are a header all the same, if no other line could be.
    if header == used[1] == used[0] + 1 and counts[used[0]] == 2:
        lines = [grid.iloc[row].dropna() for row in used[:2]]
        numbers = [Numerals(cells[~_matches(cells, _YEAR)]).number_like.any() for cells in lines]
        if numbers == [False, True]:
            return int(used[0])
    return int(used[0]) if header == used[-1] else header


def repeated_headers(grid: pd.DataFrame, header: int) -> Ints:
    """The lines that equal the header, as where files were joined end to end."""
    names = grid.iloc[header].dropna()
    rows = np.flatnonzero((grid[names.index[0]] == names.iloc[0]).fillna(False))
    same = (grid.iloc[rows][names.index] == names).fillna(False).all(axis=1)
    return rows[same.to_numpy(bool) & (len(names) > 1)]


def second_header(grid: pd.DataFrame, body: Ints) -> str | None:
    """Whether the first row holds the columns' "labels" or "units": words above numbers."""
    rows = grid.iloc[body[:_ROWS_TO_JUDGE]]
    first = Numerals(rows.iloc[0])
    # A dash stands for "no unit".
    filled = (~first.blank | (first.typed == "-").to_numpy(bool))[first.codes]
    if len(rows) < 3 or not filled.any() or first.number_like.any():
        return None
    below = [Numerals(cells) for _, cells in rows.iloc[1:].items()]
    numeric = np.array([each.mostly and not each.blank.all() for each in below])
    if numeric.sum() < 2:
        return None
    words = rows.iloc[0][numeric].dropna()
    # A row of data with a word for every number has the same word throughout, as others may.
    recurs = (rows.iloc[1:] == rows.iloc[0]).fillna(False).to_numpy(bool)[:, numeric].any()
    described = filled[numeric].all() and 2 * words.nunique() > len(words) and not recurs
    if described and words.str.len().median() > _LONGEST_UNIT:
        return "labels"
    return "units" if described or numeric[filled].all() else None


def footer_length(grid: pd.DataFrame, body: Ints, counts: Ints, short: Bools) -> int:
    """How many last lines are remarks: a few cells, in words or set off by an empty line."""
    usual = np.median(counts[body[:9]])
    length = 0
    for back in range(1, min(len(body), _ROWS_TO_JUDGE * 10)):
        row = body[-back]
        cells = grid.iloc[row].dropna()
        announced = re.match(_REMARK, cells.iloc[0]) and (
            counts[row] != usual or not counts[row - 1]
        )
        few = counts[row] < usual and counts[row] <= max(2, usual / 2) and (usual > 2 or short[row])
        if not (announced or few):
            break
        if counts[row - 1] and length < back - 1:
            continue
        in_words = not Numerals(cells).number_like.any() or cells.iloc[0].endswith(":")
        sentence = re.search(_SENTENCE, cells.iloc[0]) and (counts[row] == 1 or short[row])
        if in_words and not counts[row - 1]:
            length = back
        elif length == back - 1 and (announced or (in_words and sentence)):
            length += 1
    return length


def totals(frame: pd.DataFrame) -> tuple[Ints, Ints]:
    """The rows that are totals of others, and those that are called so but may be data."""
    columns = [series for _, series in frame.items()]
    numbers = [series.to_numpy(np.float64) for series in columns if is_numeric(series)]
    texts = [series.astype("string[pyarrow]") for series in columns if not is_numeric(series)]
    called, sure, category = (np.zeros(len(frame), bool) for _ in range(3))
    for text in texts:
        named = _matches(text, rf"(.*[ :,(-])?({_TOTAL})([ :,)].*)?")
        if not named.any():
            continue
        certain = np.zeros_like(named)
        certain[named] = _matches(text[named], rf"({_SURELY_TOTAL}):?")
        # Beside "Men" and "Women", "Total" is a level, which `where=` must be able to choose.
        is_level = text[named].duplicated().any() and (
            2 * text[~named].nunique() <= (~named).sum()
            and not _matches(text[named], r"(sub|zwischen).*").any()
            and all(other[named].count() or not other.count() for other in texts)
        )
        if is_level or named.all():
            category |= named
        else:
            called |= named
            sure |= certain
    called &= ~category
    found = sure & called
    if numbers and called.any():
        found[called] |= _add_up(np.column_stack(numbers), called)
    if (data := np.flatnonzero(~called)).size:
        # Above or below all the data, a total may hold means, or cover rows that are left out.
        for row in (*range(data[0]), *range(data[-1] + 1, len(frame))):
            label = next(text.iloc[row] for text in texts if pd.notna(text.iloc[row]))
            found[row] |= bool(re.fullmatch(rf"(?i)({_SUM}):?", label))
    found[_sum_of_all_others(numbers, ~found)] = True
    doubtful = np.flatnonzero(called & ~found)
    bare = np.zeros(len(doubtful), bool)
    for text in texts:
        bare |= _matches(text.iloc[doubtful], rf"({_TOTAL}):?")
    doubtful = doubtful[bare]
    if doubtful.size:
        # A total of rates is no sum, but it lacks what every place has, such as coordinates.
        blank = frame.isna().to_numpy()
        lacking = (blank[doubtful] & ~blank[~(called | found)].any(axis=0)).sum(axis=1) > 1
        found[doubtful[lacking]], doubtful = True, doubtful[~lacking]
    return np.flatnonzero(found), doubtful


def _matches(text: pd.Series, pattern: str) -> Bools:
    return text.str.fullmatch(f"(?:{pattern})", case=False, na=False).to_numpy(bool)


def _add_up(values: Floats, called: Bools) -> Bools:
    """Which of the rows ``called`` totals hold sums of the ordinary rows above or below them."""
    at = np.flatnonzero(called)
    ordinary = np.where(np.isfinite(values) & ~called[:, None], values, 0)
    edges = np.r_[at, len(values)]
    running = np.cumsum(np.vstack([np.zeros(values.shape[1]), ordinary]), axis=0)[np.r_[0, edges]]
    seen = np.r_[0, edges - np.arange(len(edges))]
    whole, largest = running[-1], np.abs(ordinary).max(axis=0)
    of_all, of_some = np.zeros(len(at), bool), np.zeros(len(at), bool)
    for i, row in enumerate(values[at]):
        known = np.isfinite(row) & (row != 0)
        # Rounding and suppressed rows keep a published total from being the exact sum.
        of_all[i] = ((row >= 0.9 * whole) & (row > 2 * largest) & (largest > 0)).any() or (
            seen[-1] > 4
            and known.sum() > 1
            and np.isclose(row, whole / seen[-1], rtol=1e-3)[known].all()
        )
        near = slice(max(i - _NESTED_TOTALS, 0), i + _NESTED_TOTALS)
        span = (seen[near] - seen[i + 1])[:, None]
        sums = (running[near] - running[i + 1]) * np.sign(span)
        exact = np.isclose(row, sums, rtol=1e-9) & known
        close = np.isclose(row, sums, rtol=1e-3) & known & (np.abs(span) > 1)
        of_some[i] = (
            (2 * close.sum(axis=1) > known.sum()).any()
            or (exact.sum(axis=1) == max(known.sum(), 2)).any()
            or (exact & close & (np.abs(row) >= 100)).any()
        )
    # Among many names that hold the word, one may add up by chance.
    return of_all | (of_some & (2 * (of_some | of_all).sum() >= len(at)))


def _sum_of_all_others(numbers: list[Floats], rows: Bools) -> Ints:
    """A row that is the sum of the rest in two columns, whatever its name: a country's, say."""
    found = []
    for column in numbers if rows.sum() > 5 else ():
        values = np.where(rows & np.isfinite(column), column, 0)
        top = int(values.argmax())
        value, values[top] = values[top], 0
        if value > 2 * values.max() and np.isclose(value, values.sum(), rtol=1e-4):
            found.append((top, value))
    # Copies of one column count once.
    tops, times = np.unique([top for top, _ in set(found)], return_counts=True)
    return tops[times > 1].astype(np.intp)
