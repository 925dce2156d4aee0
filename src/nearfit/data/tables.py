"""Delimited text and spreadsheets: from a grid of cells to a table with typed columns."""

import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from nearfit.data.cells import Numerals, counted, label_of, listed
from nearfit.errors import DataError, suggestion

FORMULA_START = r"'*\s*[=+\-@\t\r]"
"""Text that a spreadsheet would run. It is written behind an apostrophe, which reading removes."""

_ROWS_TO_JUDGE = 100
_SUMMARY = r"(?i)(grand )?(totals?|sum|summe|gesamt|yhteensä):?"
# Empty cells stay empty text, so that only the cells a short row lacks are null.
_READ_CSV = """FROM read_csv(?, header = false, all_varchar = true, null_padding = true,
    nullstr = chr(1), quote = '"', escape = '"', comment = '',
    parallel = false, max_line_size = 64000000)"""


def read_delimited(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """A CSV or TSV file in any usual encoding and dialect."""
    import chardet
    import duckdb
    import pyarrow

    raw = path.read_bytes()
    era = chardet.EncodingEra.MODERN_WEB
    encoding = encoding or chardet.detect(raw, encoding_era=era, max_bytes=len(raw) + 1)["encoding"]
    if not encoding:
        raise DataError(f"{path.name} is not a text table. Save it as CSV in UTF-8.")
    text = re.sub(r"\r\n?", "\n", raw.decode(encoding)).lstrip("\ufeff")
    offline: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    # DuckDB sees only a copy under a plain name, so it has no pattern or address to expand.
    with TemporaryDirectory() as folder, duckdb.connect(config=offline) as connection:
        copy = Path(folder, "table.csv")
        copy.write_bytes(text.encode())
        try:
            grid = pyarrow.table(connection.sql(_READ_CSV, params=[str(copy)])).to_pandas()
        except duckdb.Error as error:
            reason = str(error).replace(str(copy), path.name).splitlines()[0]
            raise DataError(
                f"Cannot read {path.name} as a table ({reason}). Check its quotes and separators."
            ) from None
    first_lines = text[:10_000]
    return _table(grid, path.name, semicolons=first_lines.count(";") > first_lines.count("\n"))


def read_sheet(path: Path, layer: str | None) -> pd.DataFrame:
    """One sheet of a workbook."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in book.sheet_names
            }
            # A sheet of one column, or of one line, holds remarks.
            tables = [name for name, sheet in sheets.items() if min(sheet.width, sheet.height) > 1]
            names = tables if tables and layer is None else list(sheets)
            rows = sheets[choose_layer(names, layer, path.name)].to_python()
    except CalamineError as error:
        raise DataError(
            f"Cannot read {path.name} as a workbook ({error}). Save it again."
        ) from None
    grid = pd.DataFrame([[_sheet_text(cell) for cell in row] for row in rows])
    return _table(grid, path.name, semicolons=False)


def _sheet_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell
    text = label_of(cell)
    # A stored number is never in doubt: a fourth decimal keeps it from looking like thousands.
    return text + "0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text


def choose_layer(names: list[str], wanted: str | None, file: str) -> str:
    """The layer or sheet asked for, or the only one."""
    if not names:
        raise DataError(f"{file} holds no table.")
    if wanted is None:
        if len(names) > 1:
            raise DataError(f"{file} holds {listed(names, 20)}. Choose one with --layer.")
        return names[0]
    for name in sorted(names, key=lambda name: name != wanted):
        if name.casefold() == wanted.casefold():
            return name
    raise DataError(
        f"{file} has no layer {wanted!r}.{suggestion(wanted, names)} It holds {listed(names, 20)}."
    )


def _table(grid: pd.DataFrame, file: str, semicolons: bool) -> pd.DataFrame:
    lengths = grid.notna().to_numpy().sum(axis=1)
    grid = pd.DataFrame({j: _tidied(cells) for j, (_, cells) in enumerate(grid.items())})
    filled = grid.notna().to_numpy()
    counts = filled.sum(axis=1)
    used = np.flatnonzero(counts)
    if used.size < 2:
        raise DataError(f"{file} has no rows of data under a header.")
    # A title fills a cell or two; the header fills most of them.
    header = int(used[np.argmax(counts[used] > (np.median(counts[used]) + 1) / 2)])
    if header == used[-1]:
        header = int(used[0])
    body = used[used > header]
    notes = []
    if title := int((used < header).sum()):
        notes.append(f"Skipped {counted(title, 'line')} above the header of {file}.")
    if _starts_with_units(grid.iloc[body[:_ROWS_TO_JUDGE]]):
        body = body[1:]
        notes.append(f"Skipped a line of units below the header of {file}.")
    if footer := _footer_length(grid, body, counts):
        body = body[:-footer]
        notes.append(f"Skipped {counted(footer, 'line')} of totals or notes at the end of {file}.")
    if (short := lengths[body] <= np.flatnonzero(filled[header])[-1]).any():
        raise DataError(
            f"Data row {short.argmax() + 1} of {file}, which starts with "
            f"{grid.iloc[body[short.argmax()]].dropna().iloc[0][:40]!r}, has fewer cells than the "
            "header has names. Complete the row, or remove it."
        )
    frame = _named(grid.iloc[body].reset_index(drop=True), grid.iloc[header], file)
    frame, decimal = _typed(frame, semicolons)
    frame.attrs["nearfit"] = {"notes": notes, "decimal": decimal}
    return frame


def _tidied(cells: pd.Series) -> pd.Series:
    text = cells.astype("string[pyarrow]").str.strip()
    if text.str.startswith("'").any():
        text = text.str.replace(f"^'({FORMULA_START})", r"\1", regex=True)
    return text.mask(text == "")


def _starts_with_units(rows: pd.DataFrame) -> bool:
    """Whether the first row has words or signs above columns of numbers, and nothing else."""
    first = Numerals(rows.iloc[0])
    # A dash stands for "no unit".
    filled = np.flatnonzero((~first.blank | (first.typed == "-").to_numpy(bool))[first.codes])
    if len(rows) < 3 or not filled.size or first.number_like.any():
        return False
    below = [Numerals(cells) for _, cells in rows.iloc[1:].items()]
    numeric = np.array([bool(each.marks) and not each.blank.all() for each in below])
    return bool(numeric.sum() > 1 and numeric[filled].all())


def _footer_length(grid: pd.DataFrame, body: np.ndarray, counts: np.ndarray) -> int:
    """How many last lines are a total, or remarks: several words alone on their line."""
    length = 0
    while np.median(counts[body]) > 2 and counts[row := body[-1 - length]] == 1:
        set_off = row - 1 not in body
        if not (set_off or re.search(r"\s.*\s|: |^#|^```", grid.iloc[row].dropna().iloc[0])):
            break
        length += 1
    label = grid.iloc[body[-1 - length]].dropna().iloc[0]
    if (
        re.fullmatch(_SUMMARY, label)
        and (grid == label).sum().sum() == 1
        and body.size > length + 1
    ):
        length += 1
    return length


def _named(body: pd.DataFrame, header: pd.Series, file: str) -> pd.DataFrame:
    if Numerals(header).number_like.all():
        raise DataError(f"The first row of {file} holds only numbers. Add a row of column names.")
    named = header.notna().to_numpy()
    filled = body.notna().to_numpy()
    beyond = filled[:, np.flatnonzero(named)[-1] + 1 :].any(axis=1)
    if beyond.any():
        raise DataError(
            f"Data row {beyond.argmax() + 1} of {file} has more cells than the header has names. "
            "Name every column, and put quotes around cells that hold the separator."
        )
    kept = np.flatnonzero(named | filled.any(axis=0))
    names = [" ".join(header.iloc[j].split()) if named[j] else f"column{j + 1}" for j in kept]
    # Repeated names stay repeated, so that using one is an error and never a guess.
    return body.iloc[:, kept].set_axis(names, axis=1)


def _typed(frame: pd.DataFrame, semicolons: bool) -> tuple[pd.DataFrame, str | None]:
    """Columns of numbers converted, and the decimal mark that the unambiguous columns show."""
    columns = [series for _, series in frame.items()]
    plain = [_plain_numbers(series) for series in columns]
    spelt = {j: Numerals(columns[j]) for j, numbers in enumerate(plain) if numbers is None}
    votes = Counter(n.marks[0] for n in spelt.values() if len(n.marks) == 1)
    votes["."] += sum(numbers is not None and numbers.dtype.kind == "f" for numbers in plain)
    decimal: str | None
    if votes[","]:
        decimal = "," if not votes["."] and (semicolons or votes[","] > 1) else "?"
    else:
        decimal = "." if votes["."] else "?" if semicolons else None
    typed = [
        numbers_or_text(spelt[j], decimal) if numbers is None else numbers
        for j, numbers in enumerate(plain)
    ]
    return pd.concat(typed, axis=1), decimal


def _plain_numbers(series: pd.Series) -> pd.Series | None:
    """The quick way for most columns: all whole, or with decimals that cannot be thousands."""
    if series.hasnans or not series.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?").all():
        return None
    if not series.str.contains(".", regex=False).any():
        return series.astype("int64[pyarrow]").astype(np.int64)
    if series.str.fullmatch(r"-?(\d+|[1-9]\d{0,2}\.\d{3})").all():
        return None
    return series.astype("float64[pyarrow]").astype(np.float64)


def numbers_or_text(numerals: Numerals, decimal: str | None) -> pd.Series:
    """A text column as numbers when all of it is; codes and doubtful columns stay text."""
    series = numerals.series
    text = pd.Series(series.to_numpy(object, na_value=None), series.index, name=series.name)
    if not numerals.marks or numerals.are_codes:
        return text
    try:
        values = numerals.values(decimal)
    except DataError:
        return text  # Raised again if the column is used.
    whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
    return pd.Series(values.astype(np.int64) if whole else values, series.index, name=series.name)
