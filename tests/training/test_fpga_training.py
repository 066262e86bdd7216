"""Training through an FPGA's fixed point."""

import numpy as np
import pytest
import torch
from torch import nn

import neurosar
from neurosar import NeurosarError
from neurosar.fpga.datapath import calibrate, quantise
from neurosar.fpga.design import Words
from neurosar.fpga.evaluate import evaluate
from neurosar.fpga.graph import Conv
from neurosar.fpga.importing import import_cnn
from neurosar.training.fpga.rounding import roundings_of

SHAPE = (2, 8, 8)
AIM = {"target": "zynq7020", "bits": 4, "learning_rate": 0.02, "batch_size": 16}


def cnn():
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(2, 6, 3, bias=False), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 6, 3, padding=1, groups=3), nn.SiLU(), nn.Flatten(), nn.Linear(54, 3)),
    )
    with torch.no_grad():
        model[1].weight.copy_(torch.tensor([0.1, -1, 3, 1, 0.5, -2]))
    return model


def samples(count, seed):
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    patterns = np.random.default_rng(9).random((3, *SHAPE))
    return (0.3 * patterns[labels] + 0.7 * random.random((count, *SHAPE))).astype("f"), labels


def test_the_model_in_training_rounds_as_the_emulator_does():
    model, images = cnn().eval(), samples(64, 0)[0]
    seen = calibrate(import_cnn(model, SHAPE), images)
    quantised = quantise(seen, Words.of(4))
    found = roundings_of(model, seen.equalised, quantised, images)
    assert ([*found.inputs], [*found.outputs]) == (["0", "4", "7"], ["1", "4", "7"])
    for layer, given in zip(quantised.layers, seen.equalised.layers, strict=True):
        if isinstance(layer.operation, Conv):  # Training learns what the emulator corrects here.
            layer.operation.bias[:] = given.operation.bias
    wanted = evaluate(quantised, images)[:, :, 0, 0]
    with torch.no_grad():
        exact = model(torch.tensor(images)).numpy()
        for name, (_, rounded) in found.weights.items():
            model.get_parameter(name).copy_(rounded)
        with found.applied(model):
            ours = model(torch.tensor(images)).numpy()
    assert np.isclose(ours, wanted, atol=1e-5).mean() > 0.98
    assert np.isclose(exact, wanted, atol=1e-5).mean() < 0.1


def test_the_scores_are_the_emulators_and_a_stopped_run_goes_on(tmp_path):
    training, test = samples(96, 0), samples(90, 1)

    def train(**options):
        model = cnn().append(nn.LogSoftmax(1))
        return neurosar.train(
            training, tmp_path / "m.pt", model=model, test=test, epochs=2, **AIM, **options
        )

    def stop(epoch):
        raise KeyboardInterrupt

    result = train()
    run = neurosar.fpga.emulate(
        result.model, test[0], calibration=training[0], target="zynq7020", bits=4, method="direct"
    )
    assert np.array_equal(result.test.predictions, run.predictions)
    assert not np.array_equal(run.predictions, run.float_predictions)
    assert result.test.accuracy > 0.5
    assert "emulated zynq7020 at 4 bits" in str(result)
    assert len(result.model[7].weight[0].round(decimals=3).unique()) <= 15
    assert not any(x._forward_hooks or x._forward_pre_hooks for x in result.model.modules())
    with pytest.raises(KeyboardInterrupt):
        train(on_epoch=stop)
    assert train(resume=True).history == result.history


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 4}, "bits is about an FPGA"),
        ({"target": "loihi2", "bits": 4}, "for a chip use weight_bits"),
        ({"target": "zcu102", "weight_bits": 4}, "An FPGA takes bits"),
        ({"target": "zcu102", "bits": 3}, "from 4 to 20"),
    ],
)
def test_options_of_the_other_kind_of_target_are_refused(options, message):
    with pytest.raises(NeurosarError, match=message):
        neurosar.train(samples(12, 0), model=cnn(), **options)
