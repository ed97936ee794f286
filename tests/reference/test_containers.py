"""The reference's containers, where no clause speaks."""

import pytest

from spec_ref import nn


@pytest.mark.parametrize("index", [-9, -1, 1, 9])
def test_insert_takes_any_index_that_a_list_takes(index):
    modules, new = [nn.ReLU() for _ in range(3)], nn.ReLU()
    container = nn.ModuleList(modules)
    container.insert(index, new)
    modules.insert(index, new)
    assert list(container.named_children()) == list(zip("0123", modules, strict=True))


def test_a_refused_insert_changes_nothing():
    container = nn.ModuleList([first := nn.ReLU()])
    with pytest.raises(TypeError, match="takes a Module or None, got int"):
        container.insert(0, 3)
    assert list(container) == [first]


def test_a_list_can_be_extended_by_itself():
    container = nn.ModuleList([first := nn.ReLU()])
    container += container
    assert list(container) == [first, first]


def test_a_slice_keeps_a_subclass_only_if_its_constructor_takes_children():
    class Plain(nn.Sequential):
        pass

    class Block(nn.Sequential):
        def __init__(self, inputs, outputs):
            super().__init__(nn.Linear(inputs, outputs), nn.ReLU())

    assert (type(Plain(nn.ReLU())[:1]), type(Block(2, 3)[:1])) == (Plain, nn.Sequential)
