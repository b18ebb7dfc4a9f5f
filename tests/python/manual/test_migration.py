"""The tables of docs/guide/migration.md. `./dev peers` compares those of the other libraries."""

import numpy as np
import pytest
import torch
import torchvision

from support import migration


@pytest.mark.parametrize(("theirs", "ours"), migration.calls("torchvision"))
def test_a_call_gives_what_torchvisions_beside_it_does(theirs, ours):
    names = migration.inputs(torch.from_numpy)
    library = vars(torchvision.ops) | {"BoxCoder": torchvision.models.detection._utils.BoxCoder}
    migration.assert_agree(migration.results(ours, names), eval(theirs, library | names))


@pytest.mark.parametrize("library", ["detectron2", "mmcv", "Paddle"])
def test_the_calls_beside_another_librarys_give_numbers(library):
    for row in migration.calls(library):
        for result in migration.results(row.values[1], migration.inputs()):
            assert result.any() and np.isfinite(result).all(), row.id
