"""A Web Feature Service on the loopback interface that can cap, reorder, stall and fail."""

import json
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

TYPES = {"i": "long", "f": "double"}
SPACES = (
    'xmlns:wfs="http://www.opengis.net/wfs/2.0" xmlns:ows="http://www.opengis.net/ows/1.1" '
    'xmlns:gml="http://www.opengis.net/gml/3.2" xmlns:postialue="urn:test"'
)


def simulated_paavo(year, side=8):
    """Square postal areas with Paavo's columns: 00230 is empty, and two areas are protected."""
    n, fixed, random = side**2, np.random.default_rng(0), np.random.default_rng(year)
    x, y = np.indices((side, side)).reshape(2, -1) * 1000 + [[380_000], [6_670_000]]
    people, degrees = fixed.integers(2000, 9000, n), fixed.uniform(0.1, 0.4, n)
    income = np.exp(9.7 + degrees + np.sin(x / 2500) / 9 + random.normal(0, 0.03, n))
    counts = {
        "he_vakiy": people,
        "he_kika": fixed.uniform(35, 48, n),
        "hr_mtu": income * 1.02 ** (year - 2020),
        "ko_ika18y": 0.8 * people,
        "ko_yl_kork": 0.8 * people * (degrees + random.normal(0, 0.01, n)),
        "pt_tyoll": 0.45 * people,
        "pt_tyott": people * random.uniform(0.02, 0.08, n),
    }
    frame = pd.DataFrame(counts).astype(int)
    frame.iloc[13] = 0
    frame.iloc[[20, 41]] = [12] + [-1] * 6
    frame.insert(0, "postinumeroalue", [f"{100 + 10 * i:05}" for i in range(n)])
    frame.insert(1, "kunta", np.where(np.arange(n) < n - side, "091", "049"))
    return GeoDataFrame(frame, geometry=shapely.box(x, y, x + 1000, y + 1000), crs=3067)


def awkward():
    """Columns whose first rows mislead about their types."""
    frame = simulated_paavo(2024)[["postinumeroalue", "geometry"]]
    late = np.arange(len(frame)) >= 30
    frame.insert(0, "kind", np.where(late, "b", "a"))
    frame.insert(1, "rate", np.where(late, 2.75, 2))
    frame.insert(2, "key", pd.Series(2**53 + np.arange(len(frame)), dtype="Int64").where(late))
    frame.insert(3, "lot", np.where(late, "12b", "12"))
    return frame


def surface(shape, system, north_first):
    parts = []
    for part in shapely.get_parts(shape):
        rings = ""
        for at, ring in enumerate(shapely.get_rings(part)):
            xy = shapely.get_coordinates(ring)[:, :: -1 if north_first else 1]
            side = "gml:interior" if at else "gml:exterior"
            rings += (
                f"<{side}><gml:LinearRing><gml:posList>{' '.join(map(str, xy.ravel()))}"
                f"</gml:posList></gml:LinearRing></{side}>"
            )
        parts.append(f"<gml:surfaceMember><gml:Polygon>{rings}</gml:Polygon></gml:surfaceMember>")
    return f'<gml:MultiSurface srsName="{system}">{"".join(parts)}</gml:MultiSurface>'


class Remote:
    """The service in a process of its own, so that it answers while GDAL holds Python's lock."""

    def __enter__(self):
        command = [sys.executable, __file__]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.url = f"http://127.0.0.1:{int(self.process.stdout.readline())}/wfs"
        return self

    def __exit__(self, *error):
        self.process.communicate()

    def behave(self, **quirks):
        """Start afresh as ``Service(**quirks)``. Returns the requests since the last start."""
        self.process.stdin.write(json.dumps(quirks).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())


@dataclass
class Service:
    """The page at ``fault_at`` meets ``fault``: stall, cut, exception, page, empty or a status."""

    layers: dict
    cap: int | None = None
    claimed: int | None = None
    counts: bool = True
    pages: bool = True
    reorders: bool = False
    stable_ids: bool = True
    keyed: bool = True
    schema_fault: int | str | None = None
    fault: int | str | None = None
    fault_at: int = 0
    recovers: bool = False
    requests: list = field(default_factory=list)

    def fault_for(self, request):
        if request["REQUEST"] == "DescribeFeatureType":
            return self.schema_fault
        if not self.keyed and "STARTINDEX" in request and "SORTBY" not in request:
            return 400
        is_page = request["REQUEST"] == "GetFeature" and "RESULTTYPE" not in request
        if not (is_page and request.get("STARTINDEX") == str(self.fault_at)):
            return None
        fault, self.fault = self.fault, None if self.recovers else self.fault
        return fault

    def GetCapabilities(self, request):
        kinds = "".join(
            f"<wfs:FeatureType><wfs:Name>{name}</wfs:Name><wfs:DefaultCRS>urn:ogc:def:crs:EPSG::"
            f"{frame.crs.to_epsg()}</wfs:DefaultCRS></wfs:FeatureType>"
            for name, frame in self.layers.items()
        )
        hits = "<ows:AllowedValues><ows:Value>hits</ows:Value></ows:AllowedValues>"
        return (
            f'<wfs:WFS_Capabilities version="{request.get("VERSION", "2.0.0")}" {SPACES}>'
            '<ows:OperationsMetadata><ows:Operation name="GetFeature"><ows:Parameter '
            f'name="resultType">{hits}</ows:Parameter></ows:Operation></ows:OperationsMetadata>'
            f"<wfs:FeatureTypeList>{kinds}</wfs:FeatureTypeList></wfs:WFS_Capabilities>"
        )

    def DescribeFeatureType(self, request):
        parts = []
        for name in (request.get("TYPENAME") or request["TYPENAMES"]).split(","):
            local = name.partition(":")[2]
            fields = "".join(
                f'<xsd:element name="{column}" minOccurs="0" type="xsd:{kind}"/>'
                for column, cells in self.layers[name].drop(columns="geometry").items()
                for kind in [TYPES.get(cells.dtype.kind, "string")]
            )
            parts.append(
                f'<xsd:complexType name="{local}Type"><xsd:complexContent><xsd:extension '
                f'base="gml:AbstractFeatureType"><xsd:sequence>{fields}<xsd:element name="geom" '
                'minOccurs="0" type="gml:MultiSurfacePropertyType"/></xsd:sequence></xsd:extension>'
                f'</xsd:complexContent></xsd:complexType><xsd:element name="{local}" '
                f'substitutionGroup="gml:AbstractFeature" type="postialue:{local}Type"/>'
            )
        return (
            f'<xsd:schema xmlns:xsd="http://www.w3.org/2001/XMLSchema" {SPACES} '
            f'targetNamespace="urn:test">{"".join(parts)}</xsd:schema>'
        )

    def GetFeature(self, request):
        name = request.get("TYPENAMES") or request["TYPENAME"]
        frame = self.layers[name]
        if "CQL_FILTER" in request:
            frame = frame.query(request["CQL_FILTER"].replace("=", "=="))
        if "BBOX" in request:
            west, south, east, north = map(float, request["BBOX"].split(",")[:4])
            frame = frame.cx[west:east, south:north]
        if request.get("RESULTTYPE") == "hits":
            total = (self.claimed or len(frame)) if self.counts else "unknown"
            return (
                f'<wfs:FeatureCollection {SPACES} numberMatched="{total}" '
                f'numberOfFeatures="{total}"/>'
            )
        if "SORTBY" in request:
            frame = frame.sort_values(request["SORTBY"].split(","))
        elif self.reorders:
            frame = frame.sample(frac=1, random_state=len(self.requests))
        start = int(request.get("STARTINDEX", 0)) * self.pages
        size = request.get("COUNT" if request["VERSION"] >= "2" else "MAXFEATURES", len(frame))
        frame = frame.iloc[start:][: int(size)][: 0 if request.get("EMPTY") else self.cap]
        system = request.get("SRSNAME", f"urn:ogc:def:crs:EPSG::{frame.crs.to_epsg()}")
        frame = frame.to_crs(system)
        north_first = system.startswith("urn") and frame.crs.axis_info[0].direction == "north"
        wanted = request.get("PROPERTYNAME", ",".join([*frame.columns[:-1], "geom"])).split(",")
        members = []
        for key, row in frame.to_dict("index").items():
            shape = surface(row.pop("geometry"), system, north_first)
            cells = {c: escape(str(v).removesuffix(".0")) for c, v in row.items() if pd.notna(v)}
            cells["geom"] = shape
            body = "".join(
                f"<postialue:{c}>{text}</postialue:{c}>" for c, text in cells.items() if c in wanted
            )
            key = key if self.stable_ids else f"fid-{len(self.requests)}_{key}"
            members.append(f'<wfs:member><{name} gml:id="a.{key}">{body}</{name}></wfs:member>')
        return (
            f'<wfs:FeatureCollection {SPACES} numberMatched="unknown" '
            f'numberReturned="{len(members)}">{"".join(members)}</wfs:FeatureCollection>'
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service = self.server.service
        request = {key.upper(): value for key, value in parse_qsl(urlsplit(self.path).query)}
        service.requests.append(request | {"AUTHORIZATION": self.headers["Authorization"]})
        fault = service.fault_for(request)
        if fault == "stall":
            threading.Event().wait(30)
            return
        text = getattr(service, request["REQUEST"])(request | {"EMPTY": fault == "empty"})
        if fault in ("exception", 400):
            reason = "Refused" if service.keyed else "Cannot do natural order without a primary key"
            text = (
                f"<ows:ExceptionReport {SPACES}><ows:Exception><ows:ExceptionText>{reason} "
                f"{escape(self.path)}</ows:ExceptionText></ows:Exception></ows:ExceptionReport>"
            )
        if fault == "page":
            text = "<html><body>Down for maintenance</body></html>"
        body = f'<?xml version="1.0" encoding="UTF-8"?>{text}'.encode()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Type", "text/xml")
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    layers = {f"postialue:pno_tilasto_{year}": simulated_paavo(year) for year in (2020, 2024)}
    layers["postialue:areas"] = simulated_paavo(2024)
    layers["postialue:awkward"] = awkward()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.service = Service(layers)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for line in sys.stdin:
        past, server.service = server.service, Service(layers, **json.loads(line))
        print(json.dumps(past.requests), flush=True)
