"""The benchmark DataModules, on made-up files that a local server offers, and on the real ones where they are."""

import hashlib
import io
import pickle
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import torch
from scipy import sparse

import mcdl
from mcdl.data import InMemory, Monti, MovieLens, Synthetic, download, monti, movielens

RATINGS = [
    (user, film, 1 + (user + film) % 5, 1000 + user) for user in range(1, 6) for film in (1, 2, 3, 4, 5, 6, 8, 9)
]
FILMS = {film: f"Amélie: part {film}, the ({1980 + film})" for film in range(1, 10)}  # nobody rated film 7


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: self.server.cut])

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    """Stands in for both sources."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.cut = {}, [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.delenv("MCDL_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for module in movielens, monti:
            monkeypatch.setattr(module, "URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(movielens, "MIRROR", f"{movielens.URL}/mirror")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
        yield server
        server.shutdown()


def lines(records, separator):
    return "".join(separator.join(map(str, record)) + "\n" for record in records)


def release(name):
    """The files of a release, in its own layout."""
    genres = {film: "Comedy|Drama" if film % 2 else "Horror" for film in FILMS}
    if name == "ml-100k":
        items = [(film, title, "", "", "url", *(int(k == film) for k in range(19))) for film, title in FILMS.items()]
        return {
            "u.data": lines(RATINGS, "\t"),
            "u1.base": lines(RATINGS[4:], "\t"),
            "u1.test": lines(RATINGS[:4], "\t"),
            "u.user": lines([(user, 20 + user, "MF"[user % 2], "writer", "T8H1N") for user in range(1, 6)], "|"),
            "u.item": lines(items, "|"),
        }
    if name in ("ml-1m", "ml-10m"):
        users = lines([(user, "MF"[user % 2], 25, user % 3, "02460") for user in range(1, 6)], "::")
        films = lines([(film, title, genres[film]) for film, title in FILMS.items()], "::")
        return {"ratings.dat": lines(RATINGS, "::"), "movies.dat": films} | (
            {"users.dat": users} if name == "ml-1m" else {}
        )
    films = [(film, f'"{title}"', genres[film]) for film, title in FILMS.items()]
    return {
        "ratings.csv": lines([("userId", "movieId", "rating", "timestamp"), *RATINGS], ","),
        "movies.csv": lines([("movieId", "title", "genres"), *films], ","),
    }


@pytest.fixture
def offer(server, monkeypatch):
    """Put a release's archive on the server and pin its hash."""

    def offer(name, changes=None):
        folder, known_hash, ratings = movielens.RELEASES[name]
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for file, text in (release(name) | (changes or {})).items():
                archive.writestr(
                    f"{folder}/{file}", text.encode("latin-1" if name in ("ml-100k", "ml-1m") else "utf-8")
                )
        body = server.files[f"/{name}.zip"] = buffer.getvalue()
        digest = known_hash and f"md5:{hashlib.md5(body).hexdigest()}"
        monkeypatch.setitem(movielens.RELEASES, name, (folder, digest, ratings))
        return body

    return offer


def entries(*matrices):
    return sorted(tuple(entry) for matrix in matrices for entry in matrix.to_frame().to_numpy().tolist())


def cached():
    return [path.name for path in download.cache_folder().rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", movielens.RELEASES)
def test_reads_every_movielens_layout(name, offer, server):
    offer(name)
    data = MovieLens(name, neighbours=2)
    assert entries(data.given, data.test) == [rating[:3] for rating in RATINGS]
    assert len(data.test) == 4
    assert data.given.shape == (5, 9 if name == "ml-100k" else 8)
    assert (data.given.row_graph is not None) == (name in ("ml-100k", "ml-1m"))
    assert data.given.col_graph.edge_index[0].bincount().min() >= 2
    assert data.given.col_features[1, -1] - data.given.col_features[0, -1] == pytest.approx(1 / 20, abs=1e-6)  # a year
    assert MovieLens(name, graphs=False).given.col_features is None
    assert server.requests == [f"/{name}.zip"]


@pytest.mark.parametrize("name", ["ml-100k", "ml-1m"])
def test_timestamps_are_an_input_only_on_request(name, offer):
    offer(name)
    data = MovieLens(name, neighbours=2, times=True)
    for part in data.given, data.test:
        assert part.times.tolist() == (1000 + part.to_frame()["row"]).tolist()
    assert MovieLens(name, neighbours=2).given.times is None


def test_the_seed_decides_a_random_test_part(offer):
    offer("ml-1m")
    first, again, other = (entries(MovieLens("ml-1m", seed=seed).test) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("name", ["ml-1m", "ml-latest-small"])
@pytest.mark.parametrize("fault", ["missing", "cut short", "another page"])
def test_a_bad_download_leaves_nothing_and_says_where_the_archive_goes(name, fault, offer, server):
    offer(name)
    if fault == "cut short":
        server.cut = 100
    else:
        server.files[f"/{name}.zip"] = None if fault == "missing" else b"<html>Please log in</html>"
    with pytest.raises(mcdl.InputError) as error:
        MovieLens(name).prepare_data()
    assert f"save it as {download.cache_folder() / name}.zip" in str(error.value)
    assert cached() == []
    offer(name)
    server.cut = None
    assert len(MovieLens(name).given) == 36


@pytest.mark.parametrize("first", [None, b"<html>Please log in</html>"])
def test_retries_and_then_takes_the_same_bytes_from_the_mirror(first, offer, server, monkeypatch, capsys):
    server.files["/mirror/ml-1m.zip"], server.files["/ml-1m.zip"] = offer("ml-1m"), first
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert len(MovieLens("ml-1m").given) == 36
    assert server.requests == ["/ml-1m.zip"] * 3 + ["/mirror/ml-1m.zip"] and "100%" in capsys.readouterr().err


def test_a_failed_download_gives_each_addresss_whole_cause(server, monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("Max retries exceeded " * 20 + "certificate has expired")

    monkeypatch.setattr("requests.get", refuse)
    with pytest.raises(mcdl.InputError, match=r"ml-1m.zip: .*has expired\n.*mirror/ml-1m.zip: .*has expired\n"):
        MovieLens("ml-1m").prepare_data()


def test_uses_an_archive_that_was_put_there_by_hand(offer, server):
    (download.cache_folder() / "ml-1m.zip").write_bytes(offer("ml-1m"))
    assert len(MovieLens("ml-1m").given) == 36
    assert server.requests == []


@pytest.mark.parametrize("name", ["ml-1m", "ml-latest-small"])
def test_names_and_keeps_a_damaged_archive_that_was_put_there_by_hand(name, offer, server):
    (download.cache_folder() / f"{name}.zip").write_bytes(offer(name)[:100])
    server.files.clear()
    with pytest.raises(mcdl.InputError, match="damaged"):
        MovieLens(name).prepare_data()
    assert cached() == [f"{name}.zip"]


@pytest.mark.parametrize("unpacked", [True, False])
def test_only_reads_mcdl_data(unpacked, offer, server, tmp_path, monkeypatch):
    body, folder = offer("ml-10m"), tmp_path / "data"
    folder.mkdir()
    if unpacked:
        zipfile.ZipFile(io.BytesIO(body)).extractall(folder)
    else:
        (folder / "ml-10m.zip").write_bytes(body)
    before = sorted(folder.rglob("*"))
    folder.chmod(0o555)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MCDL_DATA", "~/data")
    assert len(MovieLens("ml-10m").given) == 36
    assert sorted(folder.rglob("*")) == before and server.requests == []


def test_says_when_the_cache_cannot_be_written(offer, tmp_path, monkeypatch):
    (tmp_path / "ml-1m.zip").write_bytes(offer("ml-1m"))
    monkeypatch.setenv("MCDL_DATA", str(tmp_path))
    monkeypatch.setenv("MCDL_CACHE", str(tmp_path / "ml-1m.zip" / "cache"))
    with pytest.raises(mcdl.InputError, match="MCDL_CACHE"):
        MovieLens("ml-1m").prepare_data()


def test_another_process_may_unpack_the_archive_first(offer, monkeypatch):
    offer("ml-1m")
    extract = zipfile.ZipFile.extractall
    monkeypatch.setattr(
        zipfile.ZipFile, "extractall", lambda self, to: [extract(self, path) for path in (to, download.cache_folder())]
    )
    assert len(MovieLens("ml-1m").given) == 36


@pytest.mark.parametrize("text", ["", "1::2::3::4\n1::3::4", "1::2::good::4\n", "1,2,3,4\n"])
def test_names_a_damaged_ratings_file(text, offer):
    offer("ml-1m", {"ratings.dat": text})
    with pytest.raises(mcdl.InputError, match=r"ratings\.dat is .*damaged"):
        MovieLens("ml-1m").prepare_data()


def test_opens_the_test_part_only_when_asked(offer):
    offer("ml-100k", {"u1.test": "not ratings"})
    data = MovieLens("ml-100k", neighbours=2)
    assert (len(data.train), len(data.val)) == (32, 4)
    with pytest.raises(mcdl.InputError, match=r"u1\.test"):
        _ = data.test


def matlab_file(arrays):
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        for key, array in arrays.items():
            if sparse.issparse(array):
                file.create_group(key).attrs["MATLAB_sparse"] = np.uint64(array.shape[0])
                indices = {"ir": array.indices.astype("uint64"), "jc": array.indptr.astype("uint64")}
                file[key].update(indices | {"data": array.data})
            else:
                file[key] = array.T
    return buffer.getvalue()


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_reads_a_matlab_file_through_its_masks(form, server, monkeypatch):
    masks = {"Otraining": form([[1.0, 0, 1], [0, 1, 0]]), "Otest": form([[0.0, 1, 0], [0, 0, 0]])}
    graph = form([[0, 0.5, 0], [0.5, 0, 0], [0, 0, 1]])
    body = server.files["/set.mat"] = matlab_file({"M": np.array([[0.0, 2, 3], [4, 5, 6]]), "W": graph} | masks)
    monkeypatch.setitem(monti.SETS, "douban", ("set.mat", hashlib.sha256(body).hexdigest(), (None, "W")))
    data = Monti("douban")
    assert entries(data.given) == [(0, 0, 0), (0, 2, 3), (1, 1, 5)]
    assert entries(data.test) == [(0, 1, 2)]
    assert data.given.row_graph is None
    assert [part.tolist() for part in data.given.col_graph] == [[[0, 1, 2], [1, 0, 2]], [0.5, 0.5, 1]]


@pytest.mark.parametrize("body", [b"not HDF5", matlab_file({"M": np.eye(2)})], ids=["other format", "no mask"])
def test_names_a_damaged_matlab_file(body, server, tmp_path, monkeypatch):
    path = Path(tmp_path, "monti", monti.SETS["douban"][0])
    path.parent.mkdir(parents=True)
    path.write_bytes(body)
    monkeypatch.setenv("MCDL_DATA", str(tmp_path))
    with pytest.raises(mcdl.InputError, match=f"{path.name} is damaged"):
        Monti("douban").prepare_data()


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "shape", "sizes", "graphs", "rmse_of_mean"),
    [
        ("ml-100k", (943, 1682), (80_000, 20_000), (True, True), 1.1537),
        ("ml-1m", (6040, 3706), (900_188, 100_021), (True, True), 1.116),
        ("ml-100k-monti", (943, 1682), (80_000, 20_000), (True, True), 1.1537),
        ("flixster", (3000, 3000), (23_556, 2617), (True, True), 1.0731),
        ("douban", (3000, 3000), (123_202, 13_689), (True, False), 0.9113),
        ("yahoo-music", (3000, 3000), (4802, 533), (False, True), 22.315),
        ("synthetic-netflix", (150, 200), (4500, 4500), (True, True), 0.7705),
    ],
)
def test_the_real_files_have_their_published_counts(name, shape, sizes, graphs, rmse_of_mean):
    data = Monti(name) if name in monti.SETS else MovieLens(name)
    given, test = data.given, data.test
    assert (given.shape, (len(given), len(test))) == (shape, sizes)
    assert (given.row_graph is not None, given.col_graph is not None) == graphs
    found = float((test.values - given.values.mean()).square().mean().sqrt())
    assert found == pytest.approx(rmse_of_mean, rel=5e-3 if name == "ml-1m" else 1e-4)


def test_synthetic_has_its_rank_variance_and_noise():
    clean, noisy = (Synthetic(rank=3, density=1, noise=noise, communities=0).given.to_dense() for noise in (0, 0.3))
    assert np.linalg.matrix_rank(clean) == 3
    assert clean.std() == pytest.approx(1, abs=0.15)
    assert (noisy - clean).std() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize("skew", [0, 0.6])
def test_synthetic_has_its_density_and_distinct_test_cells(skew):
    data = Synthetic(density=0.1, skew=skew)
    assert (len(data.given), len(data.test)) == (6000, 1500)
    assert len({entry[:2] for entry in entries(data.given, data.test)}) == 7500
    assert (data.given.rows.bincount().max() > 100) == bool(skew)
    assert data.given.checksum() == Synthetic(density=0.1, skew=skew).given.checksum()
    assert data.given.checksum() != Synthetic(density=0.1, skew=skew, seed=1).given.checksum()


def test_synthetic_edges_mostly_stay_within_a_community():
    sources, targets = Synthetic(rows=400, communities=4).given.row_graph.edge_index // 100
    assert 0.9 < (sources == targets).float().mean() < 1
    assert Synthetic(communities=0).given.row_graph is None


@pytest.mark.parametrize(
    "options", [{"rows": 0}, {"density": 0}, {"noise": -1}, {"skew": 1}, {"validation": 1}, {"seed": -1}]
)
def test_names_a_bad_setting(options):
    with pytest.raises(mcdl.InputError, match=next(iter(options))):
        Synthetic(**options)


def test_refuses_a_density_that_the_skew_cannot_fill():
    with pytest.raises(mcdl.InputError, match="cannot fill"):
        Synthetic(rows=50, cols=50, density=1, skew=0.999).prepare_data()


@pytest.mark.parametrize(("cls", "valid"), [(MovieLens, "ml-1m"), (Monti, "douban")])
def test_an_unknown_name_lists_the_known_ones(cls, valid):
    with pytest.raises(mcdl.InputError, match=valid):
        cls("netflix")


def test_validation_entries_are_a_part_of_the_given_ones():
    data = Synthetic(validation=0.2)
    assert len(data.val) == 1800 and entries(data.train, data.val) == entries(data.given)
    with pytest.raises(mcdl.InputError, match="no test entries"):
        _ = InMemory(data.given).test


def test_a_half_read_source_can_be_pickled(offer):
    offer("ml-1m")
    data = MovieLens("ml-1m")
    data.prepare_data()
    assert torch.equal(pickle.loads(pickle.dumps(data)).test.values, data.test.values)
