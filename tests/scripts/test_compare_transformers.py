"""The proof of a near tie. The scripts' own runs take minutes, and need the real weights."""

import math
from types import SimpleNamespace

import pytest
import torch

from scripts.compare_transformers import gap_at_difference, up_to_end


def test_a_tie_must_be_between_the_two_best_tokens_at_the_first_difference():
    seen = []

    def network(tokens):
        seen.append(tokens.tolist())
        return SimpleNamespace(logits=torch.tensor([[[5, 5 - 1e-6, 2, 2]]], dtype=torch.float64))

    assert gap_at_difference(network, [9], [3, 0, 2], [3, 1, 3]) == pytest.approx(1e-6)
    assert seen == [[[9, 3]]]
    assert gap_at_difference(network, [9], [2], [3]) == 3
    assert gap_at_difference(network, [9], [2], [2, 3]) == math.inf
    assert up_to_end([4, 2, 2], end_ids=[2]) == [4, 2]
