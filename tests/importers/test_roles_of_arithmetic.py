"""Which arithmetic belongs to a layer of neurons, and which to the host."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import neurosar


class TwoLayers(nn.Module):
    def __init__(self, sent=lambda spikes, v: spikes, head=lambda y: y):
        super().__init__()
        self.first, self.second, self.sent, self.head = nn.Linear(6, 4), nn.Linear(4, 4), sent, head

    def forward(self, x):
        v = w = 0
        found = []
        for step in x:
            v = 0.8 * v + 3 * self.first(step)
            spikes = (v > 1).float()
            w = 0.8 * w + 3 * self.second(self.sent(spikes, v))
            found.append((w > 1).float())
            v, w = v * (1 - spikes), w * (1 - found[-1])
        return self.head(torch.stack(found))


def converted(**parts):
    torch.manual_seed(0)
    model, x = TwoLayers(**parts), torch.rand(8, 16, 6)
    wanted = model(x).detach()
    assert wanted.std() > 0
    assert_allclose(neurosar.simulate(neurosar.convert(model, x, "float"), x).result, wanted)
    return neurosar.convert(model, x, mapping="none"), x


def test_counting_the_steps_before_a_first_spike_takes_no_neurons():
    network, x = converted(head=lambda y: (y.cumsum(0) == 0).float().sum(0))
    assert len(network.populations) == 2
    run = neurosar.simulate(network, x)
    assert run.predictions.tolist() == run.result.argmin(1).tolist()


class ShortCut(nn.Module):
    """In the first step, it leaves out either its feedback with that one's bias, or its leak."""

    def __init__(self, left_out):
        super().__init__()
        self.forth, self.back, self.left_out = nn.Linear(6, 4), nn.Linear(4, 4), left_out

    def forward(self, x):
        v, found = 0, []
        for step in x:
            current = 4 * self.forth(step)
            if self.left_out == "feedback":
                v = 0.8 * v + (current + self.back(found[-1]) if found else current)
            else:
                v = 0.5 * v + 0.5 * current if found else current
            found.append((v > 0.5).float())
            v = v * (1 - found[-1])
        return torch.stack(found)


@pytest.mark.parametrize(("left_out", "target"), [("feedback", "loihi2"), ("leak", "float")])
def test_a_first_step_may_leave_out_what_is_not_zero(left_out, target):
    torch.manual_seed(0)
    model, x = ShortCut(left_out), torch.rand(12, 32, 6)
    network = neurosar.convert(model, x[:6, :4], "float")
    assert_allclose(neurosar.simulate(network, x).result, model(x).detach())
    assert len(neurosar.convert(model, x[:6, :4], target).populations) == 1


def test_a_delay_line_that_adds_a_plain_zero_at_first():
    def echo(y):
        return torch.stack([now + (y[step - 3] if step > 2 else 0) for step, now in enumerate(y)])

    assert not converted(head=echo)[0].fixed_steps


class Handing(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.first, self.second, self.order = nn.Linear(6, 4), nn.Linear(4, 4), order

    def forward(self, x, early, late):
        a = 0.8 * early + 3 * self.first(x)
        b = 0.7 * late + 3 * self.second(hidden := (a > 1).float())
        parts = {
            "out": (b > 1).float(),
            "hidden": hidden,
            "a": a - hidden,
            "b": b - (b > 1).float(),
        }
        return tuple(parts[name] for name in self.order.split())


@pytest.mark.parametrize("order", ["out b a", "out a hidden b"])
def test_state_that_comes_back_in_another_order_and_without_names_is_refused(order):
    torch.manual_seed(0)
    example = torch.rand(3, 6), torch.zeros(3, 4), torch.zeros(3, 4)
    assert len(neurosar.convert(Handing("out a b"), example, "float", steps=5).populations) == 2
    with pytest.raises(neurosar.UnsupportedError, match="next value of 'early'"):
        neurosar.convert(Handing(order), example, "float", steps=5)


def test_a_spike_that_carries_its_voltage_is_a_graded_spike():
    network, _ = converted(sent=lambda spikes, v: spikes * v)
    assert [layer.is_graded for layer in network.populations] == [True, False]
