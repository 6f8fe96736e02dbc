"""A recording is repeated only where that gives what the function would."""

import pytest
import torch

from models.pretrained.replay import Replayed


def plain(x):
    first, second = (x * torch.arange(4)).view(len(x), 2, 2).mT.unbind(1)
    scaled = x.view(-1, 4) * 2  # neither a view, nor what is needed again, may be written over
    shifted = (scaled + 1) * 3 + scaled
    return torch.cat(tensors=[first.relu_(), second + x[:, :2], shifted], dim=1)


def branching(x):
    return x + 1 if x.sum() > 0 else x - 1


def reading_a_number(x):
    return x * x[0, 0].item()


def counting(x):
    return x * len(x[x > 0])


def through_numpy(x):
    return x + torch.from_numpy(x.numpy().copy())


def filling_a_constant(x):
    total = torch.zeros(2, *x.shape)
    total[0].copy_(x)
    return total.sum(dim=0) + x


def changing_a_constant(x):
    step = torch.ones(4)
    moved = x + step
    return moved + step.add_(1)


def out_of_sight(x):
    with torch._C.DisableTorchFunction():  # as compiled code is
        doubled = 2 * x
    return x + doubled


def ignoring_its_input(x):
    return torch.ones(4)


STEERED = [branching, reading_a_number, counting, through_numpy]
UNSEEN = [filling_a_constant, changing_a_constant, out_of_sight, ignoring_its_input]


@pytest.mark.parametrize("function", [plain, *STEERED, *UNSEEN])
def test_any_later_input_gets_the_function_s_own_answer(function):
    calls = []
    replayed = Replayed(lambda x: calls.append(len(x)) or function(x), torch.device("cpu"))
    for rows, sign in (3, 1), (3, -1), (2, 1), (3, 1), (2, -1):
        x = sign * torch.rand(rows, 4, generator=torch.Generator().manual_seed(len(calls)))
        assert torch.equal(function(x), replayed(x))
    calls.clear()
    replayed(x)
    assert calls == ([] if function is plain else [2])
