from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from easyloader.order.grid import Grid
from easyloader.order.mixing import Window
from easyloader.order.orders import Grains, Listed, Whole
from easyloader.order.plan import Plan
from easyloader.order.shares import Shard

WINDOWS = st.none() | st.builds(Window, st.integers(1, 50), st.booleans())


@st.composite
def orders(draw):
    """An order in any of its forms, with its grid."""
    lengths = draw(st.lists(st.integers(0, 40), min_size=1, max_size=3))
    grid = Grid(lengths, [draw(st.integers(1, 7)) for _ in lengths])
    order, rng = Whole(sum(lengths)), np.random.default_rng(draw(st.integers(0, 9)))
    if draw(st.booleans()):
        order = Listed(np.flatnonzero(rng.random(len(order)) < 0.7))
    if draw(st.booleans()):
        grains = Grains(order, grid)
        order = grains.take(rng.permutation(len(grains))[: draw(st.integers(0, 99))])
    return order, grid


@given(orders(), st.data())
def test_every_form_of_order_acts_as_the_list_of_its_rows(order_and_grid, data):
    order, _ = order_and_grid
    rows = order.rows()
    start, stop = sorted(data.draw(st.integers(0, len(order))) for _ in range(2))
    assert order.between(start, stop).tolist() == rows[start:stop].tolist()
    assert [order.row(at) for at in range(len(order))] == rows.tolist()
    assert order.at(np.arange(start, stop)[:2]).tolist() == rows[start:stop][:2].tolist()
    assert order.sorted().rows().tolist() == rows[order.ranking().rows()].tolist() == sorted(rows)


@given(orders(), st.integers(1, 4), st.booleans(), WINDOWS)
def test_ranks_share_out_whole_grains_and_keep_their_length(order_and_grid, ranks, shuffle, window):
    order, grid = order_and_grid
    for key in range(3):
        shares = []
        for rank in range(ranks):
            plan = Plan(order, grid, key, shuffle, window)
            share = plan.share(Shard(rank, ranks, "none")).rows()
            assert len(share) == plan.lengths(ranks)[rank]
            positions = replace(plan, as_positions=True).own(rank, ranks)
            assert order.at(positions.rows()).tolist() == share.tolist()
            shares.append(share)
        assert Counter(np.concatenate(shares)) == Counter(order.rows())
        grains = [set(grid.cells_of(share)) for share in shares]
        assert sum(map(len, grains)) == len(set().union(*grains))
        for rank, share in enumerate(shares):
            even = plan.share(shard := Shard(rank, ranks))
            assert len(even) == shard.length(plan.lengths(ranks)) == max(map(len, shares))
            rows = [even.row(at) for at in range(len(even))]
            assert rows == even.rows().tolist()
            assert rows[: len(share)] == share.tolist()
            assert set(rows) <= set(share if len(share) else order.rows())


@given(orders(), st.booleans())
def test_a_ranks_rows_do_not_depend_on_how_its_dataset_is_ordered(order_and_grid, shuffle):
    order, grid = order_and_grid
    plans = [Plan(one, grid, 0, shuffle) for one in (order, order.sorted())]
    assert set(plans[0].own(1, 2).rows()) == set(plans[1].own(1, 2).rows())


def test_a_short_grain_is_not_repeated_to_fill_a_rank():
    assert len(Plan(Whole(101), Grid.regular(101, 50)).share(Shard(1, 2))) == 51


def test_each_window_is_whole_grains_from_all_over_the_source():
    rows = (
        Plan(Whole(6400), Grid.regular(6400, 16), shuffle=True, window=Window(640)).own(0, 1).rows()
    )
    for window in rows.reshape(10, 640):
        assert set(Counter(window // 16).values()) == {16}
        assert np.bincount(window // 1600).tolist() == [160] * 4
        assert (np.diff(window) == 1).mean() < 0.02


def test_weighted_draws_follow_the_weights():
    weights = np.tile([0.0, 1, 3, 0], 5000)
    plan = Plan(Whole(20_000), Grid.regular(20_000, 8), weights=np.cumsum(weights))
    rows = plan.own(0, 1).rows()
    np.testing.assert_allclose(
        np.bincount(rows % 4, minlength=4) / len(rows), [0, 0.25, 0.75, 0], rtol=0.04
    )
    assert abs(np.corrcoef(rows, np.arange(len(rows)))[0, 1]) < 0.03


@pytest.mark.parametrize("key", range(5))
def test_an_epoch_can_lead_with_a_few_grains_that_lie_far_apart(key):
    window = Window(40_000, at_most=True, lead=4)
    plan = Plan(Whole(80_000), Grid.regular(80_000, 1000), shuffle=True, window=window)
    rows = replace(plan, key=key).own(0, 1).rows()
    np.testing.assert_array_equal(np.sort(rows), np.arange(80_000))
    leading = np.unique(rows[:512] // 1000)
    assert len(leading) == 4
    assert np.diff(leading).min() >= 18
    assert len(np.unique(rows[512:1024] // 1000)) == 40


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 15), st.integers(1, 15)), min_size=1))
def test_a_cut_grid_has_no_cell_across_two_of_the_original(segments):
    lengths, sizes, cut_sizes = zip(*segments, strict=True)
    grid = Grid(lengths, sizes)
    cut = grid.cut(np.minimum(sizes, cut_sizes).tolist())
    starts, stops = cut.bounds(np.arange(len(cut)))
    assert [0, *stops] == [*starts, sum(lengths)]
    np.testing.assert_array_equal(grid.cells_of(starts), grid.cells_of(stops - 1))
