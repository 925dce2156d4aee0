"""A sheet of a workbook as a grid of text, with its cells as the sheet shows them."""

import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import pandas as pd

from nearfit.data.cells import counted, label_of
from nearfit.errors import DataError

# The libraries that know number formats are slow, so a column's first cells speak for it.
_ROWS_FOR_FORMATS = 200
_DIGITS_KEPT = 15


def grid_of_sheet(sheet: Any, path: Path) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The cells as shown, the same spelt so that no stored number is in doubt, and notes."""
    rows = sheet.to_python()
    top, left = sheet.start or (0, 0)
    formats: dict[int, Counter[str]] = defaultdict(Counter)
    if path.suffix.lower() != ".ods":
        for (first, column), (last, _) in sheet.merged_cell_ranges:
            # Only downwards: a title that spans the table must not become its header.
            if top <= first < top + len(rows) and 0 <= column - left < sheet.width:
                for row in rows[first - top + 1 : last - top + 1]:
                    row[column - left] = rows[first - top][column - left]
        for column, number_format in _number_formats(path, sheet.name, top + _ROWS_FOR_FORMATS):
            formats[column - left][number_format] += 1
    shown, plain, notes = {}, {}, []
    for j, cells in enumerate(zip(*rows, strict=True)):
        number_format = max(formats[j], key=formats[j].__getitem__, default="")
        shown[j], plain[j] = _column(cells, number_format)
        if rounded := sum(_is_number(cell) and abs(cell) >= 10**_DIGITS_KEPT for cell in cells):
            name = next((cell for cell in cells if cell != ""), "")
            notes.append(
                f"The column under {name!r} in {path.name} has {counted(rounded, 'number')} of "
                f"more than {_DIGITS_KEPT} digits, which a workbook rounds. If they are codes, "
                "different ones may have become the same: export them again as text."
            )
    return pd.DataFrame(shown), pd.DataFrame(plain), notes


def _is_number(cell: object) -> bool:
    return type(cell) in (int, float)


def _column(cells: tuple[Any, ...], number_format: str) -> tuple[pd.Series, pd.Series]:
    shown = pd.Series([_text(cell, number_format) for cell in cells], dtype="string[pyarrow]")
    stored = pd.Series([_is_number(cell) for cell in cells])
    # A fourth decimal keeps a stored number from looking like thousands.
    plain = shown.mask(stored & shown.str.fullmatch(r"-?\d+\.\d{3}"), shown + "0")
    typed = shown.str.fullmatch(r"\s*-?\d+([.,]\d+)?\s*%\s*")
    if typed.any() and stored.any():
        # The sheet stores 25% as 0.25, unless the cell was typed as text.
        fractions = all(abs(cell) <= 1 for cell in cells if _is_number(cell))
        if fractions or "%" in re.sub(r'"[^"]*"|\\.', "", number_format):
            shares = [Decimal(re.sub(r"[\s%]", "", c).replace(",", ".")) for c in shown[typed]]
            plain[typed] = [f"{(share / 100).normalize():f}" for share in shares]
    return shown, plain


def _text(cell: Any, number_format: str) -> str:
    if isinstance(cell, str):
        return cell
    if not (_is_number(cell) and float(cell).is_integer()):
        return label_of(cell)
    # Past 2**53, int() would invent digits that the workbook never held.
    digits = str(int(cell if abs(cell) < 2**53 else Decimal(repr(cell))))
    if cell < 0 or not number_format.startswith("00"):
        return digits
    pattern = re.sub(r'[\\"]|;.*', "", number_format)
    if not re.fullmatch("[0 -]*0", pattern):
        return digits
    digits = digits.zfill(places := pattern.count("0"))
    return digits[:-places] + pattern.replace("0", "{}").format(*digits[-places:])


def _number_formats(path: Path, name: str, height: int) -> Iterator[tuple[int, str]]:
    """The column and format of each number in the first rows, which calamine does not tell."""
    try:
        if is_zipfile(path):
            import openpyxl

            with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
                sheet = openpyxl.load_workbook(file, read_only=True, data_only=True)[name]
                sheet.reset_dimensions()
                for row in sheet.iter_rows(max_row=height):
                    yield from ((c.column - 1, c.number_format) for c in row if _is_number(c.value))
        else:
            import xlrd

            with xlrd.open_workbook(
                path, logfile=io.StringIO(), formatting_info=True, on_demand=True
            ) as book:
                for _, row in zip(range(height), book.sheet_by_name(name), strict=False):
                    for column, cell in enumerate(row):
                        if cell.ctype == xlrd.XL_CELL_NUMBER:
                            key = book.xf_list[cell.xf_index].format_key
                            yield column, book.format_map[key].format_str or ""
    except Exception as error:  # Neither library has one class for a damaged file.
        raise DataError(
            f"Cannot read the number formats of {path.name} ({error}). Save it again."
        ) from None
