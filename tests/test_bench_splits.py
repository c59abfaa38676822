"""Each split holds out its validation entries in the way that it holds out its test entries."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bench_helpers import mcdl, project, write_ratings  # noqa: F401

from mcdl import bench
from mcdl.bench.sources import SPLITS

pytestmark = pytest.mark.usefixtures("project")


def stages(data):
    """What is learned from and what is scored, for the test and then for validation."""
    return [(a.to_frame(), b.to_frame()) for a, b in ((data.given, data.test), (data.train, data.val))]


@pytest.mark.parametrize("split", SPLITS)
def test_the_parts_are_disjoint_whole_seeded_and_blind_to_the_values(split):
    frame = write_ratings()
    frame.assign(value=-frame.value).to_csv("other.csv", index=False)
    data = bench.dataset("ratings.csv", 1, split=split)
    parts = pd.concat(part.to_frame() for part in (data.train, data.val, data.test))
    assert len(parts) == len(parts.merge(frame, on=["row", "col"]).drop_duplicates(["row", "col"])) == len(frame)
    assert data.given.times is data.val.times is data.test.times is None
    same, other = bench.dataset("other.csv", 1, split=split), bench.dataset("ratings.csv", 2, split=split)
    assert same.test.contains(data.test).all() and same.val.contains(data.val).all()
    assert not other.val.contains(data.val).all()


def test_a_split_per_user_takes_a_share_of_each_row():
    for (kept, held), share in zip(stages(bench.dataset("synthetic", split="per-user")), (0.2, 0.1), strict=True):
        sizes = pd.concat([kept, held]).row.value_counts()
        assert (held.row.value_counts().sub(share * sizes, fill_value=0).abs() < 1.01).all()
        assert len(held) / sizes.sum() == pytest.approx(share, abs=0.005)


def test_leave_last_out_takes_each_row_s_latest_entry_but_never_its_only_one():
    frame = write_ratings()
    frame = frame[(frame.row > 1) | (frame.groupby("row").cumcount() <= frame.row)]  # one entry, and two
    frame.to_csv("short.csv", index=False)
    for k, parts in enumerate(stages(bench.dataset("short.csv", split="leave-last-out"))):
        kept, held = (part.merge(frame, on=["row", "col"]).groupby("row").time for part in parts)
        assert held.size().to_dict() == dict.fromkeys(range(1 + k, 40), 1) and len(kept) == 40
        assert (held.max() - kept.max()).dropna().ge(0).all()


@pytest.mark.parametrize(("split", "side", "counts"), [("cold-rows", "row", [4, 4]), ("cold-columns", "col", [3, 3])])
def test_a_cold_split_takes_whole_rows_or_columns_and_keeps_their_graph(split, side, counts):
    data = bench.dataset("own.Small", split=split)
    assert [held[side].nunique() for _, held in stages(data)] == counts
    assert not any(set(kept[side]) & set(held[side]) for kept, held in stages(data))
    graphs = [getattr(own.given, f"{side}_graph").edge_index for own in (data, bench.dataset("own.Small"))]
    assert graphs[0].equal(graphs[1])


def test_a_test_run_and_a_search_choose_on_the_split_s_own_validation_entries():
    assert mcdl("tune own.Small --model own.Factors --split cold-rows --trials 1") == 0
    tested, validated = (bench.run("own.Small", "own.Factors", validation=v, split="cold-rows") for v in (False, True))
    np.testing.assert_array_equal(tested.curves[0]["val/rmse"], validated.curves[0]["val/rmse"])
    assert tested.dataset[0] == "own.Small@cold-rows" and tested.unseen[0] == tested.entries[0]
    assert f"{validated.rmse[0]:.5g}" in Path("own.Factors-own.Small@cold-rows.yaml").read_text()


def test_opening_a_benchmark_reads_nothing(monkeypatch):
    """Under DDP, only `prepare_data` may download."""
    monkeypatch.setattr("mcdl.data.MovieLens.splits", lambda self: pytest.fail("it was read"))
    for split in {}, {"split": "per-user"}, {"times": True}:
        assert "given" not in vars(bench.dataset("ml-100k", **split))
