"""What a Web Feature Service's address asks for, and one checked exchange with the server."""

import html
import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from xml.parsers import expat

import requests
from requests.adapters import HTTPAdapter, Retry

from nearfit.data.addresses import is_public, url_of
from nearfit.data.gml import local_name
from nearfit.errors import DataError

# Under GDAL's names, so that one setting serves a user's other mapping programs too.
_UNLESS_SET = {"CONNECTTIMEOUT": 20, "TIMEOUT": 120, "MAX_RETRY": 2, "RETRY_DELAY": 1}
_PASSING_FAILURES = (429, 500, 502, 503, 504)
_BYTES = "surrogateescape"  # A filter in another encoding than UTF-8 goes back as it came.
_ROOTS = {
    "GetCapabilities": "WFS_Capabilities",
    "DescribeFeatureType": "schema",
    "GetFeature": "FeatureCollection",
}
# A server that fails halfway puts its report inside the reply.
_EXCEPTION = re.compile(rb"<(\w+:)?(Service)?ExceptionReport[\s>]")


class ServiceError(DataError):
    """A request that the server refused, or did not answer in full."""


class UnsortedLayerError(ServiceError):
    """The server will not page a layer that has no order of its own."""


@dataclass(frozen=True)
class Request:
    """What an address asks for. ``parameters`` go with every page; ``limit`` is the user's own."""

    endpoint: str = field(repr=False)
    parameters: dict[str, str] = field(repr=False)
    secrets: list[str] = field(repr=False)
    host: str
    layer: str | None
    start: int
    limit: int | None


def parse_address(address: str, layer: str | None) -> Request:
    try:
        url = urlsplit(url_of(address))
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise DataError(
            "A service's address reads WFS:https://host/path. In a password, write / as %2F, "
            "? as %3F and # as %23."
        )
    pairs = parse_qsl(url.query, errors=_BYTES)
    # The standard's names ignore case; a vendor's may not.
    given = {key.upper() if is_public(key) else key: value for key, value in pairs}
    asked = given.pop("REQUEST", "").casefold()
    named_wfs = given.pop("SERVICE", "").upper() == "WFS" or url_of(address) != address.strip()
    if not (named_wfs or asked == "getfeature"):
        raise DataError(
            "This address is no GetFeature request. For a Web Feature Service write WFS: before "
            "it; for a file, download it first."
        )
    if any(key.upper() == "STOREDQUERY_ID" for key in given):
        raise DataError("Stored queries are not read. Name a layer, with a filter if needed.")
    own = given.pop("TYPENAMES", None) or given.get("TYPENAME")
    if own and "," in own:
        raise DataError("The address names several layers. Read one, and `join=` the others.")
    if own and layer and local_name(own).casefold() != local_name(layer).casefold():
        raise DataError(f"The address names the layer {own!r} and `layer={layer!r}`. Keep one.")
    limits = [_whole(given, key, 1) for key in ("COUNT", "MAXFEATURES")]
    start = _whole(given, "STARTINDEX", 0) or 0
    # GML, the default, is the one format that comes with the columns' types and an axis order.
    for key in ("TYPENAME", "OUTPUTFORMAT", "RESULTTYPE"):
        given.pop(key, None)
    # Servers disagree on the axis order of EPSG:4326, but not on that of its long name.
    version = given.setdefault("VERSION", "2.0.0")
    if version != "1.0.0" and (code := re.fullmatch(r"(?i)EPSG:(\d+)", given.get("SRSNAME", ""))):
        given["SRSNAME"] = f"urn:ogc:def:crs:EPSG::{code[1]}"
    endpoint = f"{url.scheme}://{url.netloc}{url.path}"
    private = [url.username, url.password, *(value for key, value in pairs if not is_public(key))]
    private += [part for part in re.split("[/;=]", url.path) if len(part) > 11]
    secrets = {form for s in private if s for form in (s, unquote(s), quote(s, "", errors=_BYTES))}
    return Request(
        endpoint,
        given,
        sorted(secrets, key=len, reverse=True),
        str(url.hostname),
        own or layer,
        start,
        min(filter(None, limits), default=None),
    )


def _whole(given: dict[str, str], key: str, least: int) -> int | None:
    if (text := given.pop(key, None)) is None:
        return None
    if not (text.isdecimal() and int(text) >= least):
        raise DataError(f"{key} in the address must be a whole number from {least}, not {text!r}.")
    return int(text)


def ask(request: Request, operation: str, **more: Any) -> bytes:
    """The server's whole and well-formed reply to an operation, or a ServiceError."""
    own = {
        key: value
        for key, value in request.parameters.items()
        if operation == "GetFeature" or key == "VERSION" or not is_public(key)
    }
    pairs = {"SERVICE": "WFS", "REQUEST": operation} | own | more
    query = urlencode(pairs, safe=":,/", errors=_BYTES, quote_via=quote)
    advice = "Check the address"
    try:
        reply = _get(f"{request.endpoint}?{query}")
        said = _complaint(reply, _ROOTS[operation])
        if said is None:
            return reply.content
    except requests.RequestException as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        said = str(cause)
        if isinstance(cause, TimeoutError):
            advice = "Set GDAL_HTTP_TIMEOUT to more seconds"
    said = re.sub(r"https?://\S+", " ", said)
    for secret in request.secrets:
        said = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "...", said)
    said = "".join(filter(str.isprintable, " ".join(said.split())))[:500].rstrip(".")
    # Servers have no code for this refusal, only their words.
    unsorted = re.search("(?i)natural order|primary key", said)
    # Raised out here, because the library's own error quotes the address.
    raise (UnsortedLayerError if unsorted else ServiceError)(
        f"The service at {request.host} failed: {said}. {advice}, or try again later."
    )


def _get(url: str) -> requests.Response:
    retry = Retry(
        int(_setting("MAX_RETRY")),
        backoff_factor=_setting("RETRY_DELAY") / 2,
        status_forcelist=_PASSING_FAILURES,
        raise_on_status=False,
        respect_retry_after_header=False,
    )
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        limits: Any = (_setting("CONNECTTIMEOUT") or None, _setting("TIMEOUT") or None)
        return session.get(url, timeout=limits)


def _setting(name: str) -> float:
    text = os.environ.get(f"GDAL_HTTP_{name}") or str(_UNLESS_SET[name])
    if not re.fullmatch(r"\d+(\.\d*)?", text):
        raise DataError(f"GDAL_HTTP_{name} must be a number from 0, not {text!r}.")
    return float(text)


def _complaint(reply: requests.Response, root: str) -> str | None:
    """What is wrong with a reply, in the server's own words where it has any."""
    exception = _EXCEPTION.search(reply.content)
    if reply.ok and not exception:
        parser, opened = expat.ParserCreate(), []

        def note_root(name: str, attributes: Any) -> None:
            opened.append(local_name(name))
            parser.StartElementHandler = None

        parser.StartElementHandler = note_root
        try:
            parser.Parse(reply.content, True)
        except (expat.ExpatError, ValueError, LookupError):
            if opened == [root]:
                return "its reply breaks off, or is not valid XML"
        if opened == [root]:
            return None
    text = reply.content[exception.start() if exception else 0 :][:20_000].decode(errors="replace")
    words = html.unescape(
        re.sub(r"(?is)<!\[CDATA\[|]]>|<(style|script).*?</\1>|<[^>]*>", " ", text)
    )
    status = "" if reply.ok else f"status {reply.status_code}. "
    return status + words if status or words.strip() else "its reply is empty"
