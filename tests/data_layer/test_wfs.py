"""A layer arrives whole or not at all, from a loopback server that misbehaves."""

import base64
import traceback
import zipfile
from urllib.parse import quote

import numpy as np
import pytest
from wfs_server import Remote, awkward, simulated_paavo

import nearfit as nf
from nearfit.data import wfs
from nearfit.data.addresses import without_credentials

AREAS = simulated_paavo(2024)
LAYER = "postialue:areas"


@pytest.fixture(scope="module")
def remote():
    with Remote() as running:
        yield running


@pytest.fixture
def service(remote, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
    remote.behave()
    return remote


def pasted(service, more="", layer=LAYER):
    return f"{service.url}?service=WFS&request=GetFeature&typeName={layer}&{more}"


def assert_same(found, expected=AREAS):
    for column in expected.columns[:-1]:
        assert found[column].tolist() == expected[column].tolist()
    assert found.crs == expected.crs
    np.testing.assert_allclose(found.bounds, expected.bounds)


@pytest.mark.parametrize(
    "quirks",
    [
        {},
        {"cap": 25},
        {"cap": 32, "claimed": 32},
        {"cap": 25, "counts": False},
        {"cap": 25, "stable_ids": False},
    ],
    ids=str,
)
def test_every_feature_arrives(service, quirks):
    service.behave(**quirks)
    assert_same(nf.read(f"WFS:{service.url}", layer="areas"))
    assert service.behave()[-1]["STARTINDEX"] == "64"


@pytest.mark.parametrize("version", ["1.0.0", "1.1.0", "2.0.0"])
def test_pages_and_longitude_first_in_each_version(service, version, monkeypatch):
    monkeypatch.setattr(wfs, "PAGE_SIZE", 40)
    found = nf.read(pasted(service, f"version={version}&srsName=EPSG:4326"))
    assert_same(found, AREAS.to_crs(4326))


def test_a_projected_system_with_north_first(service):
    assert_same(nf.read(pasted(service, "srsName=EPSG:3879")), AREAS.to_crs(3879))


def test_a_pasted_request_is_kept(service):
    service.behave(cap=5)
    xml = '<Filter a="b">ä & c!</Filter>'
    more = "cql_filter=kunta='049'&bbox=0,0,9e6,6675500&outputFormat=application/json"
    found = nf.read(pasted(service, f"{more}&propertyName=kunta,he_kika,geom&filter={quote(xml)}"))
    assert_same(found, AREAS[["kunta", "he_kika", "geometry"]].iloc[56:62])
    assert "hr_mtu" not in found
    assert service.behave()[-1]["FILTER"] == xml
    assert "geometry" not in nf.read(pasted(service, f"{more}&propertyName=kunta,he_kika"))


@pytest.mark.parametrize("name", ["count", "maxFeatures"])
def test_a_limit_is_honoured_and_told(service, name):
    service.behave(cap=25)
    found = nf.read(pasted(service, f"{name}=30&startIndex=4"))
    assert_same(found, AREAS[4:34])
    assert "at most 30" in found.attrs["nearfit"]["notes"][1]


@pytest.mark.parametrize("stable_ids", [True, False])
def test_a_changing_order_is_refused_until_sorted(service, stable_ids):
    service.behave(cap=25, reorders=True, stable_ids=stable_ids)
    with pytest.raises(nf.DataError, match="sortBy"):
        nf.read(pasted(service))
    assert_same(nf.read(pasted(service, "sortBy=postinumeroalue")))


def test_a_server_that_does_not_page(service):
    service.behave(pages=False)
    with pytest.raises(nf.DataError, match="add count=64"):
        nf.read(pasted(service))
    assert_same(nf.read(pasted(service, "count=64")))
    service.behave(pages=False, cap=25)
    with pytest.raises(nf.DataError, match="64 features but sends only the first 25"):
        nf.read(pasted(service))


@pytest.mark.parametrize("fault", [None, 500, "exception", "page", "cut"])
def test_columns_are_whole_with_or_without_a_schema(service, fault):
    service.behave(cap=25, schema_fault=fault)
    found = nf.read(pasted(service, layer="postialue:awkward"))
    assert_same(found, awkward())
    assert found["key"].dtype == "Int64"
    assert ("did not describe" in str(found.attrs["nearfit"]["notes"])) == bool(fault)


@pytest.mark.parametrize("fault", [None, 500])
def test_a_layer_with_no_primary_key_is_sorted(service, fault):
    service.behave(cap=25, keyed=False, reorders=True, stable_ids=False, schema_fault=fault)
    found = nf.read(pasted(service, layer="postialue:awkward"))
    assert_same(found.sort_values("postinumeroalue"), awkward())


def test_an_unknown_count_is_no_count_of_zero(service):
    service.behave(cap=25, counts=False)
    assert "gave no count" in nf.read(pasted(service)).attrs["nearfit"]["notes"][1]


def test_the_words_of_a_status_400_are_shown_without_the_key(service):
    service.behave(fault=400)
    with pytest.raises(nf.DataError, match=r"status 400\. Refused") as caught:
        nf.read(pasted(service, "apiKey=SECRET"))
    assert "SECRET" not in str(caught.value)


def test_a_shortfall_is_refused(service):
    service.behave(cap=25, fault="empty", fault_at=50)
    with pytest.raises(nf.DataError, match="64 features but sent only 50"):
        nf.read(pasted(service))


@pytest.mark.parametrize("counts", [True, False])
@pytest.mark.parametrize("fault", [500, 503, "cut", "exception", "page"])
def test_a_failed_page_is_never_taken_for_the_end(service, fault, counts):
    # The count is capped too, so that it cannot give the failure away.
    service.behave(cap=25, claimed=25, counts=counts, fault=fault, fault_at=25)
    with pytest.raises(nf.DataError, match="failed"):
        nf.read(pasted(service))


def test_a_stall_times_out(service, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_TIMEOUT", "1")
    monkeypatch.setenv("GDAL_HTTP_MAX_RETRY", "0")
    service.behave(cap=25, fault="stall", fault_at=25)
    with pytest.raises(nf.DataError, match="GDAL_HTTP_TIMEOUT"):
        nf.read(pasted(service))


def test_a_busy_server_is_asked_again(service):
    service.behave(fault=503, recovers=True)
    assert_same(nf.read(pasted(service)))
    pages = [r for r in service.behave() if r.get("STARTINDEX") == "0" and "COUNT" in r]
    assert sum(r["REQUEST"] == "GetFeature" and "RESULTTYPE" not in r for r in pages) > 1


def test_bad_requests_say_the_way_out(service):
    for address, layer, message in [
        (f"WFS:{service.url}", None, "Choose one with `layer=`"),
        (f"WFS:{service.url}", "postialue:arease", "no layer 'postialue:arease'"),
        (pasted(service), "other", "Keep one"),
        (pasted(service, "count=ten"), None, "whole number"),
        (pasted(service, "cql_filter=kunta='x'"), None, "no features"),
        (f"{service.url}/sales.csv", None, "download it first"),
        ("WFS:areas.xml", None, "WFS:https://host/path"),
    ]:
        with pytest.raises(nf.DataError, match=message):
            nf.read(address, layer=layer)
    service.behave(claimed=10**7)
    with pytest.raises(nf.DataError, match="the limit"):
        nf.read(pasted(service))


def test_paavo_declares_its_code_for_its_own_columns_alone(service):
    own = AREAS[["postinumeroalue"]].assign(change=-1)
    address = pasted(service, layer="postialue:pno_tilasto_2024")
    found = nf.read(own, join=address, on="postinumeroalue", define="rate=ko_yl_kork/ko_ika18y")
    assert np.flatnonzero(found["rate"].isna()).tolist() == [13, 20, 41]
    assert (found["change"] == -1).all()


def test_credentials_reach_the_server_and_nothing_else(service, run, tmp_path):
    address = pasted(service, "apiKey=SECRET1", "postialue:pno_tilasto_2024")
    address = address.replace("//", "//ann:SECRET2!@").replace("/wfs", "/SECRET3abcdefgh/wfs")
    page, model = tmp_path / "fit.html", tmp_path / "m.nearfit"
    joining = (f"--join={address}", "--on", "postinumeroalue")
    printed = run("fit", address, "hr_mtu ~ he_kika_2", *joining, "--report", page, "--save", model)
    with zipfile.ZipFile(model) as saved:
        stored = b"".join(map(saved.read, saved.namelist())).decode("latin-1")
    assert "pno_tilasto_2024" in page.read_text()
    assert "SECRET" not in printed.out + printed.err + page.read_text() + stored
    last = service.behave(fault="exception")[-1]
    assert last["APIKEY"] == "SECRET1"
    assert base64.b64decode(last["AUTHORIZATION"][6:]) == b"ann:SECRET2!"
    with pytest.raises(nf.DataError, match="Refused") as caught:
        nf.read(address)
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert "SECRET" not in without_credentials("WFS:https://ann:SECRET/x@example.org/wfs")
