"""`to_lava` and netx files in a graph of the user's own. Each runs in a fresh Python."""

import numpy as np
import pytest
import stock_models
from integer_networks import chain, graded
from lava_networks import assert_equals_engine, run_python
from manual import python_of

import neurosar

pytestmark = pytest.mark.in_lava

BY_HAND = """
import numpy as np, neurosar, integer_networks as nets

def run(process, data, run_config):
    from lava.magma.core.run_conditions import RunSteps
    from lava.proc.io import sink, source

    player = source.RingBuffer(data=data)
    recorder = sink.RingBuffer(shape=process.out.shape, buffer=data.shape[-1])
    player.s_out.connect(process.inp)
    process.out.connect(recorder.a_in)
    process.run(RunSteps(data.shape[-1]), run_config)
    recorded = recorder.data.get()
    process.stop()
    return recorded
"""


def stored(network, inputs, folder):
    network.save(folder / "net.h5")
    np.savez(folder / "run.npz", inputs=inputs, output=neurosar.simulate(network, inputs).output)


def test_to_lava_equals_the_engine_after_a_data_loader_has_run(tmp_path):
    stored(stock_models.converted("conv", "recurrent"), stock_models.images(6), tmp_path)
    run_python(
        BY_HAND
        + """
import torch
list(torch.utils.data.DataLoader(range(4), num_workers=2))
for network in (nets.siamese(0), nets.residual(1, stock=False), nets.recurrent(0)):
    spikes = nets.random_input(network, 6, 3)
    process = neurosar.to_lava(network, steps=6)
    output = process.unpack(run(process, process.pack(spikes), process.run_config))
    assert output.any()
    np.testing.assert_array_equal(output, neurosar.simulate(network, spikes).output)

import sys
from lava.magma.compiler.compiler_graphs import find_processes

network, known = neurosar.load(f"{sys.argv[1]}/net.h5"), np.load(f"{sys.argv[1]}/run.npz")
process = neurosar.to_lava(network)
found = {type(each) for each in find_processes(process)} - {type(process)}
assert len(found) > 3 and all(each.__module__.startswith("lava.proc.") for each in found), found
assert {each.proc_params["reset_interval"] for each in process.neurons.values()} == {32}
output = process.unpack(run(process, process.pack(known["inputs"]), process.run_config))
np.testing.assert_array_equal(output, known["output"])
""",
        tmp_path,
    )


def test_an_exported_file_runs_in_plain_netx(tmp_path):
    spikes = stock_models.spike_trains(3)
    model = stock_models.model_of("dense")
    stored(neurosar.convert(model, spikes, stock="netx", mapping="none"), spikes, tmp_path)
    run_python(
        BY_HAND
        + """
import sys
from lava.lib.dl import netx
from lava.magma.core.run_configs import Loihi2SimCfg
from neurosar.lava.netx_file import write_netx

network = nets.siamese(0)
spikes = nets.random_input(network, 6, 2)
write_netx(network, sys.argv[1])
process = netx.hdf5.Network(sys.argv[1], reset_interval=6, reset_offset=1)
in_a_row = np.concatenate([spikes[:, 0], spikes[:, 1], spikes[: len(process), 0]])
recorded = run(process, in_a_row.T, Loihi2SimCfg(select_tag="fixed_pt"))
output = recorded.T[len(process) :].reshape(2, 6, -1).swapaxes(0, 1)
np.testing.assert_array_equal(output, neurosar.simulate(network, spikes).output)

known = np.load(f"{sys.argv[2]}/run.npz")
write_netx(neurosar.load(f"{sys.argv[2]}/net.h5"), sys.argv[1])
process = netx.hdf5.Network(sys.argv[1], reset_interval=32, reset_offset=1)
given = np.pad(known["inputs"].reshape(25, 3, -1), ((0, 0), (0, 0), (0, 1)), constant_values=1)
in_a_row = np.pad(given, ((0, 64 - 25), (0, 0), (0, 0))).swapaxes(0, 1).reshape(3 * 64, -1)
recorded = run(process, in_a_row.T, Loihi2SimCfg(select_tag="fixed_pt"))
output = recorded.T.reshape(3, 64, -1).swapaxes(0, 1)[2:]
assert output.any() and not output[32:].any()
np.testing.assert_array_equal(output[:25], known["output"])
""",
        tmp_path / "net.net",
        tmp_path,
    )


def test_what_is_left_to_the_host_is_pointed_out():
    run_python(
        f"""
import pytest, neurosar, integer_networks as nets
with pytest.warns(UserWarning, match="'{graded(0).output}', is left for the host"):
    process = neurosar.to_lava(nets.graded(0), steps=4)
with pytest.raises(neurosar.NeurosarError, match="samples . 4 . 2 steps"):
    process.unpack(nets.np.zeros((*process.out.shape, 8)))
with pytest.raises(neurosar.NeurosarError, match="no default number of steps"):
    neurosar.to_lava(nets.chain(0))
with pytest.warns(UserWarning, match="more than Lava's stock processes.*stock=True"):
    neurosar.to_lava(nets.recurrent(0), steps=4)
given = nets.n.Input(name="given", shape=nets.chain(0).inputs[0].shape)
late = nets.n.Delay(name="input0", shape=given.shape, sources=("given",), steps=nets.np.array(1))
with pytest.warns(UserWarning, match="takes 'input0', which the host must first compute"):
    process = neurosar.to_lava(nets.replace(nets.chain(0), front=(given, late)), steps=2)
packed = process.pack(nets.np.ones((2, 1, *given.shape)))
assert packed[..., 1].all() and not packed[..., 0].any()
"""
    )


def test_the_example_in_the_manual(tmp_path):
    example = python_of("docs/lava.md")
    chain(0).save(tmp_path / "net.h5")
    run_python(f"import os, sys; os.chdir(sys.argv[1])\n{example}", tmp_path)


def test_only_a_network_is_taken():
    with pytest.raises(neurosar.NeurosarError, match="takes a Network .* not str"):
        neurosar.to_lava("net.h5")


def test_the_back_end_uses_a_python_that_has_lava_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROSAR_LAVA_HOME", str(tmp_path))
    monkeypatch.delenv("NEUROSAR_LAVA_PYTHON", raising=False)
    assert assert_equals_engine(graded(0)).output.any()
