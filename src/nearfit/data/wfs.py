"""Read a whole layer of a Web Feature Service.

A server may cap a reply without saying so. Pages are therefore asked for until one comes back
empty, and their cells stay text until all are in, so that no page decides a column's type.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from nearfit.data import gml
from nearfit.data.cells import counted, is_numeric
from nearfit.data.places import has_geometry
from nearfit.data.tables import choose_layer
from nearfit.data.wfs_requests import Request, ServiceError, UnsortedLayerError, ask, parse_address
from nearfit.errors import DataError
from nearfit.progress import announce

PAGE_SIZE = 10_000
MAX_FEATURES = 5_000_000

_MEMBER = re.compile(rb"<(?:wfs:member|gml:featureMember)[\s>]")
# By the layer's name: who publishes it, and its code for a suppressed value.
_KNOWN_CODES = {r"(postialue:)?pno_tilasto(_\d{4})?": ("Statistics Finland's Paavo", -1)}


@dataclass(frozen=True)
class _Layer:
    request: Request
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} at {self.request.host}"

    def ask(self, operation: str, **more: Any) -> bytes:
        if self.version < "2":
            more["TYPENAME"] = self.name
            if "COUNT" in more:
                more["MAXFEATURES"] = more.pop("COUNT")
        else:
            # Version 2.0.0 spells it both ways for DescribeFeatureType, and so do servers.
            more["TYPENAMES"] = self.name
            if operation == "DescribeFeatureType":
                more["TYPENAME"] = self.name
        return ask(self.request, operation, VERSION=self.version, **more)


def read_wfs(address: str, layer: str | None) -> pd.DataFrame:
    """Every feature that ``WFS:URL`` or a GetFeature URL asks for, or an error."""
    request = parse_address(address, layer)
    announce(f"Asking {request.host} for its layers")
    source = _find_layer(request)
    types, total = _column_types(source), _count(source)
    expected = None if total is None else max(total - request.start, 0)
    remarks = []
    try:
        pages = _all_pages(source, expected)
    except UnsortedLayerError:
        if "SORTBY" in request.parameters:
            raise
        pages = _all_pages(_sorted_by_every_column(source, types), expected)
        remarks.append("The layer has no primary key, so its rows are sorted by their columns.")
    count = sum(map(len, pages))
    if count == request.limit:
        remarks.append(f"The address asks for at most {count:,}; the layer may hold more.")
    elif expected is None:
        remarks.append("The server gave no count to check that against.")
    elif count < expected:
        raise DataError(
            f"{source} counts {counted(expected, 'feature')} but sent only {count:,}. Try "
            "again, or ask for less with a bbox or filter in the address."
        )
    elif count > expected:
        remarks.append(f"The server counted only {expected:,}, but sent more, all distinct.")
    if not count:
        raise DataError(f"{source} sent no features. Check the address's filter and bbox.")
    if not types:
        remarks.append(
            "The server did not describe the columns. Their types follow from all their cells, "
            "and a column that is blank in every row is absent."
        )
    frame = _joined(pages, types)
    notes = [f"Read {counted(count, 'feature')} of {source} in {counted(len(pages), 'page')}."]
    notes += remarks + _blank_known_codes(frame, source.name)
    frame.attrs["nearfit"] = {"source": str(source), "notes": notes}
    return frame


def _find_layer(request: Request) -> _Layer:
    offer = ElementTree.fromstring(ask(request, "GetCapabilities"))
    names = [(name.text or "").strip() for name in offer.iterfind(".//{*}FeatureType/{*}Name")]
    wanted = request.layer
    short = [name for name in names if gml.local_name(name).casefold() == str(wanted).casefold()]
    if wanted and wanted not in names and len(short) == 1:
        wanted = short[0]
    name = choose_layer(names, wanted, f"The service at {request.host}")
    # The server has the last word on versions.
    return _Layer(request, name, offer.get("version", request.parameters["VERSION"]))


def _column_types(layer: _Layer) -> dict[str, str]:
    """The types of the columns that were asked for; empty if the server does not tell."""
    try:
        types = gml.column_types(layer.ask("DescribeFeatureType"), gml.local_name(layer.name))
    except ServiceError:
        return {}
    if asked := layer.request.parameters.get("PROPERTYNAME"):
        names = {gml.local_name(name).strip() for name in asked.strip("()").split(",")}
        return {name: kind for name, kind in types.items() if name in names}
    return types


def _count(layer: _Layer) -> int | None:
    """How many features match, if the server says: "unknown" is a legal answer."""
    if layer.version == "1.0.0":  # which would send the features instead
        return None
    try:
        reply = ElementTree.fromstring(layer.ask("GetFeature", RESULTTYPE="hits"))
    except ServiceError:
        return None
    number = reply.get("numberMatched") or reply.get("numberOfFeatures") or ""
    return int(number) if number.isdecimal() else None


def _sorted_by_every_column(layer: _Layer, types: dict[str, str]) -> _Layer:
    """GeoServer pages a table with no key only in a stated order, and no one column is sure to
    be unique."""
    columns = list(types)
    if not columns:
        sample = _page(layer, COUNT=PAGE_SIZE)
        columns = [name for name in sample if name != "gml_id" and sample[name].dtype != "geometry"]
    parameters = layer.request.parameters | {"SORTBY": ",".join(columns)}
    return replace(layer, request=replace(layer.request, parameters=parameters))


def _page(layer: _Layer, **paging: int) -> pd.DataFrame:
    reply = layer.ask("GetFeature", **paging)
    page = pd.DataFrame()
    # An empty collection need not mention GML at all.
    if re.search(rb"[mM]embers?[\s>]", reply):
        with TemporaryDirectory() as folder:
            (copy := Path(folder, "page.gml")).write_bytes(reply)
            try:
                if names := gml.layers_in(copy, f"The reply for {layer}"):
                    own = gml.local_name(layer.name)
                    page = gml.features_as_text(copy, own if own in names else names[0])
            except RuntimeError:
                raise DataError(f"{layer} sent GML that cannot be read.") from None
    if len(page) < len(_MEMBER.findall(reply)):
        raise DataError(f"{layer} sent features that cannot be read as rows of one table.")
    # GML 2 has another name for a feature's id.
    is_gml2 = layer.version == "1.0.0" and "gml_id" not in page
    return page.rename(columns={"fid": "gml_id"}) if is_gml2 else page


def _all_pages(layer: _Layer, expected: int | None) -> list[pd.DataFrame]:
    start, limit = layer.request.start, layer.request.limit
    wanted = min(expected or 0, limit or expected or 0)
    pages: list[pd.DataFrame] = []
    seen: set[Any] = set()
    count = 0
    while count != limit:
        if max(wanted, count) > MAX_FEATURES:
            raise DataError(
                f"{layer} holds more than {MAX_FEATURES:,} features, the limit. Ask for less with "
                "a bbox or filter in the address."
            )
        announce(f"Reading {layer}", count, wanted)
        room = limit and limit - count
        page = _page(layer, STARTINDEX=start + count, COUNT=min(PAGE_SIZE, room or PAGE_SIZE))
        if page.empty:
            break
        page = page.iloc[:room]
        keys, are_ids = _identities(page)
        if not seen.isdisjoint(keys) or (are_ids and len(set(keys)) < len(keys)):
            pageless = len(pages) == 1 and seen.issuperset(keys)
            raise DataError(_why_repeated(str(layer), count, wanted, pageless))
        seen.update(keys)
        pages.append(page)
        count += len(page)
    return pages


def _joined(pages: list[pd.DataFrame], types: dict[str, str]) -> pd.DataFrame:
    frame = pd.concat(pages, ignore_index=True)
    if any(map(has_geometry, pages)):
        frame = frame.set_geometry("geometry")
        if frame.geometry.isna().all():
            frame = pd.DataFrame(frame.drop(columns="geometry"))
    return gml.with_types(frame, types)


def _identities(page: pd.DataFrame) -> tuple[list[Any], bool]:
    """The features' ids, or else digests of their contents; and whether they are ids."""
    ids = page.get("gml_id")
    # For a table with no key, GeoServer makes up new ids with every reply.
    if ids is not None and ids.notna().all() and not ids.str.contains(".fid-", regex=False).any():
        return ids.tolist(), True
    table = page.to_wkb(hex=True) if has_geometry(page) else page
    table = table.drop(columns="gml_id", errors="ignore").sort_index(axis=1)
    # A page lacks the columns that are blank all through it, so only filled cells count.
    names, filled = table.columns.to_numpy(), table.notna().to_numpy()
    rows = zip(table.to_numpy(object), filled, strict=True)
    return [hash((*names[has], *map(str, row[has]))) for row, has in rows], False


def _why_repeated(name: str, count: int, wanted: int, pageless: bool) -> str:
    if not pageless:
        return (
            f"{name} sent some features twice, so others may be missing: its order changes between "
            "pages, or its ids are not unique. Add sortBy=COLUMN to the address, naming a column "
            "whose values are unique."
        )
    if count < wanted:
        return (
            f"{name} counts {wanted:,} features but sends only the first {count:,}, and does not "
            "page. Ask for less with a bbox or filter in the address, or for version=2.0.0."
        )
    return (
        f"{name} sent {counted(count, 'feature')} and does not page, so a cap cannot be ruled out. "
        f"If that is the whole layer, add count={count} to the address."
    )


def _blank_known_codes(frame: pd.DataFrame, layer: str) -> list[str]:
    notes = []
    for pattern, (publisher, code) in _KNOWN_CODES.items():
        if re.fullmatch(pattern, layer):
            numbers = [name for name, cells in frame.items() if is_numeric(cells)]
            coded = frame[numbers] == code
            for name in coded.columns[coded.any()]:
                frame[name] = frame[name].mask(coded[name])
            cells = counted(int(coded.to_numpy().sum()), "cell")
            notes.append(f"{publisher} marks protected values with {code}: {cells} became blank.")
    return notes
