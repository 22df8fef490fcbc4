import hashlib
import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pandas as pd
import pytest

import causalfair as cf
from causalfair.datasets.public import PublicFile

CONTENT = b"name,age,town\nA,31,None\nB,45,x\n"
COLUMNS = {"age": int, "town": str}
DIGEST = hashlib.sha256(b"age,town\n31,None\n45,x\n").hexdigest()[:16]


def test_lending_counterfactuals_agree_with_the_facts(lending):
    data = lending.data
    for group, world in lending.counterfactuals.items():
        pd.testing.assert_frame_equal(world[data.group == group], data[data.group == group])
        assert world["age"].equals(data["age"])
    assert (
        lending.counterfactuals["A"]["income"].mean()
        > lending.counterfactuals["B"]["income"].mean()
    )
    assert cf.datasets.make_lending(1500).data.equals(data)


@pytest.mark.parametrize(
    ("name", "n_rows", "favorable", "credit"),
    [
        ("law-race", 21_791, "high", "Wightman"),
        ("compas", 7_214, "low", "ProPublica"),
        ("adult", 48_842, "high", "Kohavi"),
    ],
)
def test_public_data(public, name, n_rows, favorable, credit):
    dataset = public(name)
    assert (len(dataset.data), dataset.favorable) == (n_rows, favorable)
    assert credit in repr(dataset)
    assert dataset.data.notna().all(axis=None)
    assert set(dataset.graph.nodes) <= set(dataset.data)


def test_codes_become_labels(public):
    assert (public("law-sex").data["sex"] == "Female").sum() == 9537
    assert public("adult").data["income"].sum() == 11_687


def test_adult_in_full_has_the_published_gaps(public):
    usual, full = public("adult").data, cf.datasets.load_adult(full=True)
    gaps = full.data.isna().sum()
    assert gaps[gaps > 0].to_dict() == {
        "workclass": 2799,
        "occupation": 2809,
        "native_country": 857,
    }
    assert full.data.isna().equals(usual == "Unknown")
    assert set(full.graph.nodes) == set(usual) - {"fnlwgt"}


def test_german_credit_has_the_published_counts():
    if not Path(os.environ.get("CAUSALFAIR_DATA", ""), "german.data").is_file():
        pytest.skip("CAUSALFAIR_DATA names no folder with german.data.")
    german = cf.datasets.load_german_credit()
    good = german.data.groupby("sex", observed=True)["good_credit"].agg(["sum", "size"])
    assert good.to_numpy().tolist() == [[201, 310], [499, 690]]
    assert len(german.features) == 20
    assert set(german.graph.nodes) == set(german.data)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The address of a file on a local server, with an empty data folder."""
    (tmp_path / "people.csv").write_bytes(CONTENT)
    monkeypatch.setenv("CAUSALFAIR_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/people.csv"
    server.shutdown()
    server.server_close()


def test_a_download_is_checked_and_only_named_columns_return(served):
    with pytest.raises(ValueError, match="SHA256"):
        PublicFile(served, "0" * 64, 2, DIGEST).read(COLUMNS)
    table = PublicFile(served, hashlib.sha256(CONTENT).hexdigest(), 2, DIGEST).read(COLUMNS)
    assert table.to_dict("list") == {"age": [31, 45], "town": ["None", "x"]}


def test_a_failed_download_names_the_remedy(served):
    with pytest.raises(OSError, match="CAUSALFAIR_DATA"):
        PublicFile(served + "x", "0" * 64, 2, DIGEST).read(COLUMNS)


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"\xef\xbb\xbfage,town\r\n31,None\r\n45,x\r\n\r\n", None),
        (CONTENT.replace(b",", b";"), "Cannot read"),
        (CONTENT.replace(b"45", b""), "Cannot read"),
        (CONTENT + b"C,50,y\n", "3 rows, not 2"),
        (CONTENT.replace(b"None", b""), "differs from the published table"),
        (CONTENT.replace(b",x", b",X "), "differs from the published table"),
    ],
)
def test_a_users_own_copy_is_read_and_never_replaced(served, tmp_path, content, error):
    own = tmp_path / "data" / "people.csv"
    own.parent.mkdir()
    own.write_bytes(content)
    file = PublicFile(served, hashlib.sha256(CONTENT).hexdigest(), 2, DIGEST)
    if error is None:
        assert file.read(COLUMNS)["age"].tolist() == [31, 45]
    else:
        with pytest.raises(cf.InputError, match=error):
            file.read(COLUMNS)
    assert own.read_bytes() == content
