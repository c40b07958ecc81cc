import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdlightning.data.batches import EvaluationBatches, TrainingBatches

CPU = torch.device("cpu")


def orders(count, batch_size, epoch=0, rank=0, ranks=1):
    def params(generator):
        return generator.random((count, 7))

    return list(TrainingBatches(np.arange(count), params, batch_size, 0, lambda: epoch, CPU, rank, ranks))


@given(st.integers(4, 60), st.integers(4, 16), st.integers(1, 4))
def test_ranks_share_the_batches_that_one_process_gets(count, batch_size, ranks):
    steps = list(zip(*(orders(count, batch_size, 0, rank, ranks) for rank in range(ranks)), strict=True))
    alone = orders(count, batch_size)
    own_draw = {
        int(row): params for order in alone for row, params in zip(order.rows, order.params, strict=True)
    }
    assert sorted(int(row) for step in steps for order in step for row in order.rows) == list(range(count))
    for step, whole in zip(steps[:-1], alone, strict=False):
        assert {int(row) for order in step for row in order.rows} == set(whole.rows.tolist())
    for step in steps:
        total = sum(len(order.rows) for order in step)
        for order in step:
            # DDP averages the ranks' mean losses, so this gives each sample an equal share.
            assert order.weight / len(order.rows) / ranks == pytest.approx(1 / total)
            assert torch.equal(order.params[0], own_draw[int(order.rows[0])])


def test_the_short_last_batch_is_trained_on():
    assert [len(order.rows) for order in orders(35, 16)] == [16, 16, 3]
    assert [len(order.rows) for order in orders(33, 16)] == [16, 17]


def test_the_order_follows_from_the_epoch():
    first, again, second = (orders(30, 30, epoch)[0] for epoch in (0, 0, 1))
    assert torch.equal(first.rows, again.rows) and torch.equal(first.params, again.params)
    assert not torch.equal(first.rows, second.rows)


@given(st.integers(1, 40), st.integers(1, 5))
def test_scoring_covers_every_row_in_equal_steps(count, ranks):
    shares = [list(EvaluationBatches(np.arange(count), 4, CPU, rank, ranks)) for rank in range(ranks)]
    assert len({len(share) for share in shares}) == 1
    assert {int(row) for share in shares for order in share for row in order.rows} == set(range(count))


def test_weighted_rows_come_as_often_as_their_weights():
    weights = np.array([2.5, 0.25, 0.25, 1, 1.5, 0.5])
    counts = []
    for epoch in range(200):
        batches = TrainingBatches(np.arange(6), None, 4, 0, lambda epoch=epoch: epoch, CPU, weights=weights)
        counts.append(np.bincount(torch.cat([batch.rows for batch in batches]), minlength=6))
    assert (np.abs(counts - weights) < 1).all()
    assert np.mean(counts, axis=0) == pytest.approx(weights, abs=0.1)
