"""Delimited text and spreadsheets: from a grid of cells to a table with typed columns."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from nearfit.data import delimited, margins
from nearfit.data.as_read import keep
from nearfit.data.cells import Numerals, counted, listed
from nearfit.data.sheets import grid_of_sheet
from nearfit.errors import DataError, suggestion
from nearfit.numerics.arrays import Ints

FORMULA_START = r"'*\s*[=+\-@\t\r]"
"""Text that a spreadsheet would run. It is written behind an apostrophe, which reading removes."""

_DEGREES = re.compile(r"(?i)(^|[^a-z])(lon|lng|lat|longitud[a-z]*|latitud[a-z]*)($|[^a-z])")
_LONG = re.compile(r"(?i)(^|[^a-z])long($|[^a-z](?![a-z]{4}))")
_PROJECTED = re.compile(r"(?i)^(point_)?[xy]$|[ck]oord|easting|northing")
_MOST_CLASSES = 12
_GLANCE = 5000


def read_delimited(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """A CSV or TSV file in any usual dialect. The encoding is detected unless it is named."""
    text, notes = delimited.decoded(path, encoding)
    separator = delimited.separator_of(text)
    grid = delimited.grid_of(text, separator, path.name)
    # Between commas, a cell too many on every line may be a decimal comma; R quotes row names.
    if separator != "," or re.match(r'.*\n"', text):
        grid = _with_row_names(grid)
    del text
    return _table(grid, grid, path.name, separator, notes)


def read_sheet(path: Path, layer: str | None) -> pd.DataFrame:
    """One sheet of a workbook."""
    from python_calamine import CalamineError, CalamineWorkbook

    merges = path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=merges)
                for name in book.sheet_names
            }
            # A sheet of one column, or of one line, holds remarks.
            tables = [name for name, sheet in sheets.items() if min(sheet.width, sheet.height) > 1]
            names = tables if tables and layer is None else list(sheets)
            shown, grid, notes = grid_of_sheet(sheets[choose_layer(names, layer, path.name)], path)
    except CalamineError as error:
        raise DataError(
            f"Cannot read {path.name} as a workbook ({error}). Save it again."
        ) from None
    return _table(grid, shown, path.name, None, notes)


def choose_layer(names: list[str], wanted: str | None, file: str) -> str:
    """The layer or sheet asked for, or the only one."""
    if not names:
        raise DataError(f"{file} holds no table.")
    if wanted is None:
        if len(names) > 1:
            raise DataError(f"{file} holds {listed(names, 20)}. Choose one with `layer=`.")
        return names[0]
    for name in sorted(names, key=lambda name: name != wanted):
        if name.casefold() == wanted.casefold():
            return name
    raise DataError(
        f"{file} has no layer {wanted!r}.{suggestion(wanted, names)} It holds {listed(names, 20)}."
    )


def _with_row_names(grid: pd.DataFrame) -> pd.DataFrame:
    """R's write.table starts each row with a name, and gives that column none."""
    if min(grid.shape) < 3 or grid.iloc[0].isna().tolist() != [False] * (grid.shape[1] - 1) + [
        True
    ]:
        return grid
    rows = grid.iloc[1:][(grid.iloc[1:, 0] != "").to_numpy(bool)]
    if rows.iloc[:, -1].hasnans or (rows.iloc[:, -1] == "").all() or not rows[0].is_unique:
        return grid
    grid = grid.copy()
    grid.iloc[0] = ["", *grid.iloc[0, :-1]]
    return grid


def _table(
    cells: pd.DataFrame, raw: pd.DataFrame, file: str, separator: str | None, notes: list[str]
) -> pd.DataFrame:
    """The table among ``cells``; ``raw`` spells them as they are to be written back."""
    grid = pd.DataFrame({j: _tidied(column) for j, (_, column) in enumerate(cells.items())})
    counts = grid.notna().to_numpy().sum(axis=1)
    used = np.flatnonzero(counts)
    if used.size < 2:
        raise DataError(f"{file} has no rows of data under a header.")
    header = margins.header_row(grid, counts)
    if title := int((used < header).sum()):
        notes.append(f"Skipped {counted(title, 'line')} above the header of {file}.")
    body = used[used > header]
    if (again := np.isin(body, margins.repeated_headers(grid, header))).any():
        body = body[~again]
        notes.append(f"Skipped {counted(int(again.sum()), 'repeat')} of the header of {file}.")
    if not body.size:
        raise DataError(f"{file} has no rows of data under a header.")
    described: dict[str, pd.Series] = {}
    while (kind := margins.second_header(grid, body)) and kind not in described:
        described[kind], body = grid.iloc[body[0]], body[1:]
        notes.append(f"Skipped a line of {kind} below the header of {file}.")
    short = cells[np.flatnonzero(grid.iloc[header].notna())[-1]].isna().to_numpy()
    if footer := margins.footer_length(grid, body, counts, short):
        body = body[:-footer]
        notes.append(f"Skipped {counted(footer, 'line')} of notes at the end of {file}.")
    kept, names = _columns(grid, header, body, file)

    def rows_of(table: pd.DataFrame, rows: Ints) -> pd.DataFrame:
        unbroken = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
        return table.iloc[unbroken, kept].reset_index(drop=True).set_axis(names, axis=1)

    frame, decimal, readings = _typed(rows_of(grid, body), separator)
    totals, doubtful = margins.totals(frame)
    if doubtful.size:
        row = doubtful[0] - np.searchsorted(totals, doubtful[0]) + 1
        notes.append(
            f"Data row {row} of {file}, which starts with {_start(grid, body[doubtful[0]])}, is "
            "named like a total, but does not add up, so it was kept. `where=` can leave it out."
        )
    if 0 < totals.size < body.size:
        notes.append(
            f"Skipped {counted(totals.size, 'line')} of totals in {file}: "
            f"{listed(grid.iloc[row].dropna().iloc[0][:40] for row in body[totals])}."
        )
        body = np.delete(body, totals)
        frame, decimal, readings = _typed(rows_of(grid, body), separator)
    if short[body].any():
        row = short[body].argmax()
        raise DataError(
            f"Data row {row + 1} of {file}, which starts with {_start(grid, body[row])}, has "
            "fewer cells than the header has names. Complete the row, or remove it."
        )
    frame.attrs["nearfit"] = {"notes": notes + readings, "decimal": decimal}
    if "labels" in described:
        labels = zip(names, described["labels"].iloc[kept], strict=True)
        frame.attrs["nearfit"]["labels"] = {name: text for name, text in labels if pd.notna(text)}
    as_read = [_unguarded(column) for _, column in rows_of(raw, body).items()]
    return keep(frame, pd.concat(as_read, axis=1))


def _start(grid: pd.DataFrame, row: int) -> str:
    return repr(grid.iloc[row].dropna().iloc[0][:40])


def _tidied(cells: pd.Series) -> pd.Series:
    text = _unguarded(cells.astype("string[pyarrow]").str.strip())
    return text.mask(text == "")


def _unguarded(text: pd.Series) -> pd.Series:
    if text.str.startswith("'").any():
        return text.str.replace(f"^'({FORMULA_START})", r"\1", regex=True)
    return text


def _columns(grid: pd.DataFrame, header: int, body: Ints, file: str) -> tuple[Ints, list[str]]:
    """The positions and names of the columns that have a name or a cell."""
    top = grid.iloc[header]
    if Numerals(top).number_like.all():
        raise DataError(f"The first row of {file} holds only numbers. Add a row of column names.")
    named = top.notna().to_numpy()
    filled = grid.notna().to_numpy()[body]
    beyond = filled[:, np.flatnonzero(named)[-1] + 1 :].any(axis=1)
    if beyond.any():
        raise DataError(
            f"Data row {beyond.argmax() + 1} of {file} has more cells than the header has names. "
            "Name every column, and put quotes around cells that hold the separator."
        )
    kept = np.flatnonzero(named | filled.any(axis=0))
    # Repeated names stay repeated, so that using one is an error and never a guess.
    return kept, [" ".join(top.iloc[j].split()) if named[j] else f"column{j + 1}" for j in kept]


def _typed(
    frame: pd.DataFrame, separator: str | None
) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Columns of numbers converted, the decimal mark that the unambiguous ones show, and notes."""
    columns = [series for _, series in frame.items()]
    degrees = _in_degrees(list(frame.columns))
    # Lot 12.10 is not lot 12.1. As text, such a column still serves where numbers are needed.
    numbered = [
        separator is not None and series.name not in degrees and _zeros_matter(series)
        for series in columns
    ]
    # A word among the first cells spares reading a million names as numerals.
    worded = [len(series) > _GLANCE and not Numerals(series[:_GLANCE]).marks for series in columns]
    plain = [
        _as_objects(series) if words else _plain_numbers(series)
        for series, words in zip(columns, worded, strict=True)
    ]
    spelt = {j: Numerals(columns[j]) for j, numbers in enumerate(plain) if numbers is None}
    votes: Counter[str] = Counter()
    for j, (name, numbers) in enumerate(zip(frame.columns, plain, strict=True)):
        marks = spelt[j].marks if numbers is None else ["."] * (numbers.dtype.kind == "f")
        # Coordinates are pasted in from maps, with points whatever the table's own mark.
        pasted = separator in (";", "\t") and (name in degrees or _PROJECTED.search(name))
        if len(marks) == 1 and not (pasted and marks == ["."]):
            votes[marks[0]] += 1
    decimal: str | None
    if votes[","]:
        decimal = "," if not votes["."] and (separator == ";" or votes[","] > 1) else "?"
    else:
        decimal = "." if votes["."] else "?" if separator == ";" else None
    typed = []
    for j, numbers in enumerate(plain):
        if numbered[j]:
            numbers = _as_objects(columns[j])
        elif numbers is None:
            mark = decimal
            if frame.columns[j] in degrees:  # Degrees have no thousands.
                mark = "," if spelt[j].text.str.contains(",").any() else "."
            numbers = numbers_or_text(spelt[j], mark)
        typed.append(numbers)
    notes = [note for numerals in spelt.values() for note in numerals.notes if numerals.marks]
    return pd.concat(typed, axis=1), decimal, notes


def _in_degrees(names: list[str]) -> list[str]:
    """The columns named like degrees. "Long" is also a word, and counts only to make a pair."""
    sure = list(filter(_DEGREES.search, names))
    return sure + list(filter(_LONG.search, names)) if len(sure) % 2 else sure


def _zeros_matter(series: pd.Series) -> bool:
    """Whether two cells differ only by zeros after their decimals, in a column of short numbers."""
    first = series[:_GLANCE].dropna()
    if not first.str.fullmatch(r"\d+(\.\d{1,3})?").all():
        return False
    padded = series[series.str.endswith("0", na=False)]
    padded = padded[padded.str.fullmatch(r"\d+\.\d?[1-9]0+")]
    if padded.empty:
        return False
    # With a fixed number of decimals, the usual case, this leaves nothing to compare.
    shorter = series[series.str.contains(r"\.\d?[1-9]$", na=False)]
    return bool(shorter.isin(padded.drop_duplicates().str.rstrip("0")).any())


def _plain_numbers(series: pd.Series) -> pd.Series | None:
    """The quick way for most columns: all whole, or with decimals that cannot be thousands."""
    if series.hasnans or not series.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?").all():
        return None
    if not series.str.contains(".", regex=False).any():
        return series.astype("int64[pyarrow]").astype(np.int64)
    doubtful = r"-?(\d+|[1-9]\d{0,2}\.\d{3})"
    if series[:_GLANCE].str.fullmatch(doubtful).all() and series.str.fullmatch(doubtful).all():
        return None
    return series.astype("float64[pyarrow]").astype(np.float64)


def numbers_or_text(numerals: Numerals, decimal: str | None) -> pd.Series:
    """A text column as numbers when all of it is; codes and doubtful columns stay text."""
    series = numerals.series
    # "3+" among a few others is also the name of a class.
    classes = numerals.open_ended and len(numerals.typed) <= _MOST_CLASSES
    if not numerals.marks or numerals.are_codes or classes:
        return _as_objects(series)
    try:
        values = numerals.values(decimal)
    except DataError:
        return _as_objects(series)  # Raised again if the column is used.
    whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return pd.Series(values.astype(np.int64) if whole else values, series.index, name=series.name)


def _as_objects(series: pd.Series) -> pd.Series:
    return pd.Series(series.to_numpy(object, na_value=None), series.index, name=series.name)
