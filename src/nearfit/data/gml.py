"""GML, from a file or a service: GDAL finds the features, and the columns are typed here.

GDAL never sees a schema. It would fetch what one refers to, and drop the columns that one lacks.
"""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from xml.etree import ElementTree
from xml.parsers import expat

import pandas as pd

from nearfit.data.as_read import keep
from nearfit.data.geojson import nested_as_json
from nearfit.data.places import has_geometry
from nearfit.data.tables import choose_layer
from nearfit.errors import DataError

_SETTINGS = {
    "GML_FIELDTYPES": "ALWAYS_STRING",
    "GML_SKIP_RESOLVE_ELEMS": "ALL",
    "GML_DOWNLOAD_SCHEMA": "NO",
    "GML_DOWNLOAD_WFS_SCHEMA": "NO",  # its name in older versions
}
_SETTINGS_LOCK = threading.RLock()  # GDAL's settings belong to the whole process.
# GDAL goes by content, and these formats point to other files or to servers.
_OTHER_FORMATS = re.compile(rb"(?i)<OGR\w+DataSource|WFS_Capabilities|<GDAL|<VRT")
_XSD = "{http://www.w3.org/2001/XMLSchema}"
_NUMERIC = re.compile("(?i).*integer|(unsigned)?(int|long|short|byte)|decimal|double|float")
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|NaN|-?INF"


def schema_beside(path: Path) -> Path | None:
    return next((p for p in map(path.with_suffix, (".xsd", ".XSD")) if p.is_file()), None)


def read_gml(path: Path, layer: str | None) -> pd.DataFrame:
    """A GML file, typed by the schema beside it if there is one."""
    try:
        # GDAL would return the features that come before a break.
        with path.open("rb") as file:
            expat.ParserCreate().ParseFile(file)
    except (expat.ExpatError, LookupError) as error:
        raise DataError(f"{path.name} is not valid XML ({error}). Export it again.") from None
    with TemporaryDirectory() as folder:
        copy = Path(copyfile(path, Path(folder, "features.gml")))
        name = choose_layer(layers_in(copy, path.name), layer, path.name)
        frame = features_as_text(copy, name)
    schema = schema_beside(path)
    return with_types(frame, column_types(schema.read_bytes(), name) if schema else {})


@contextmanager
def _offline() -> Iterator[None]:
    import pyogrio

    with _SETTINGS_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        before = {key: pyogrio.get_gdal_config_option(key) for key in _SETTINGS}
        pyogrio.set_gdal_config_options(_SETTINGS)
        try:
            yield
        finally:
            pyogrio.set_gdal_config_options(before)


def layers_in(copy: Path, shown: str) -> list[str]:
    """The kinds of feature in a document that is alone in a folder, where GDAL may keep notes."""
    import pyogrio

    with copy.open("rb") as file:
        head = file.read(2**16)
    is_xml = head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    if not is_xml or b"opengis.net/gml" not in head or _OTHER_FORMATS.search(head):
        raise DataError(f"{shown} is not GML in UTF-8.")
    with _offline():
        return [str(name) for name, _ in pyogrio.list_layers(copy)]


def features_as_text(copy: Path, layer: str) -> pd.DataFrame:
    """One of the ``layers_in`` a document, with every cell as its text."""
    import pyogrio

    with _offline():
        frame = pyogrio.read_dataframe(copy, layer=layer, on_invalid="fix", use_arrow=False)
    # GDAL takes a feature's bounding box for two columns.
    return frame.drop(columns=["lowerCorner", "upperCorner"], errors="ignore")


def column_types(schema: bytes, layer: str) -> dict[str, str]:
    """XML Schema's type for each simple column of a layer; empty if the schema does not say."""
    try:
        root = ElementTree.fromstring(schema)
    except ElementTree.ParseError:
        return {}
    element = next((e for e in root.findall(f"{_XSD}element") if e.get("name") == layer), None)
    if element is None:
        return {}
    named = {each.get("name"): each for each in root.findall(f"{_XSD}complexType")}
    types = {}
    for column in named.get(local_name(element.get("type", "")), element).iterfind(
        f".//{_XSD}element"
    ):
        restriction = column.find(f"{_XSD}simpleType/{_XSD}restriction")
        kind = local_name(
            column.get("type", "") if restriction is None else restriction.attrib["base"]
        )
        # The schema's own types start in lower case; geometries and nested features do not.
        if kind[:1].islower() and "name" in column.attrib:
            types[column.attrib["name"]] = kind
    return types


def local_name(name: str) -> str:
    """An XML name without its prefix."""
    return name.rpartition(":")[2]


def with_types(frame: pd.DataFrame, types: dict[str, str]) -> pd.DataFrame:
    """Text columns as their ``types``, or else as what all of a column's cells spell."""
    shapes = [frame.geometry.name] if has_geometry(frame) else []
    others = [name for name in frame if name not in types and name not in shapes]
    # GML leaves out a blank cell, and so a blank column.
    frame = frame.reindex(columns=[*others, *types, *shapes])
    as_json = nested_as_json(frame)
    for name in frame.columns.difference(["gml_id", *shapes, *as_json]):
        frame[name] = _typed(frame[name], types.get(name))
    return keep(frame, json_columns=as_json)


def _typed(cells: pd.Series, kind: str | None) -> pd.Series:
    text = cells.astype("string[pyarrow]").str.strip().replace("", None)
    filled = text.dropna()
    if kind in ("date", "dateTime"):
        try:
            return pd.to_datetime(
                text.str.replace(r"^(.{10})Z$", r"\1", regex=True), format="ISO8601"
            )
        except ValueError:
            return cells
    truths = {"true": True, "false": False} | ({"1": True, "0": False} if kind else {})
    if kind in ("boolean", None) and len(filled) and filled.isin(truths).all():
        return text.map(truths).astype("boolean" if text.hasnans else bool)
    # With no type to go by, a leading zero marks a code.
    numeric = _NUMERIC.fullmatch(kind) if kind else not filled.str.match(r"0\d").any()
    if not (numeric and filled.str.fullmatch(_NUMBER).all()):
        return cells
    if kind in ("double", "float") or not filled.str.fullmatch(r"[-+]?\d+").all():
        return text.astype("float64[pyarrow]").astype(float)
    try:
        whole = text.str.lstrip("+").astype("int64[pyarrow]")
    except ValueError:
        return cells  # Too long for 64 bits, and exact only as text.
    return whole.astype("Int64" if text.hasnans else "int64")
