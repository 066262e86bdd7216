"""The notebooks run, and their figures bear out their text.

With NEUROSAR_WRITE_NOTEBOOKS=1 this also stores their new outputs.
"""

import os
import re
import sys

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient
from places import ROOT

FOLDER = ROOT / "notebooks"
MAX_BYTES = 120_000

CLAIMS = {
    "snntorch-to-lava": """
assert (exact.output == original).all()
assert 0 < (run.output != original).mean() < 0.05
assert (run.predictions == exact.predictions).mean() > 0.97
assert (run.predictions == labels.numpy()).mean() > 0.8
assert voltages.any() and different == 0 and (lava.output == run.output[:, :4]).all()
""",
    "ships-to-energy": """
assert report.synthetic and report.accuracy.after.accuracy > 0.8
assert report.cores > 10 * packed.cores and report.latency < packed.latency
assert (packed_run.output == run.output).all() and packed.energy > 3 * report.energy
assert packed.static_energy > packed.dynamic_energy and packed.paper_energy == report.paper_energy
assert all(each.static_energy > 0.99 * each.energy for each in paced)
assert abs(paced[0].energy / paced[1].energy - 1) < 0.01
""",
    "events-to-speed": """
assert training.test.metrics["r2"] > 0.9 and report.metrics["r2"] > 0.9
assert report.point.step_time == STEP and len(speed) > 10 * max(len(y) for _, y in data)
assert (streamed == whole.output).all() and neurosar.report(whole).metrics["r2"] > 0.85
assert r2[2] < training.test.metrics["r2"] - 0.02 < min(r2[4], r2[6], r2[8])
""",
    "where-fft-wins": """
assert max(errors.values()) < 1e-4
ffts, plain = ("fft", "composite", "overlap-add", "split-composite"), cycles["direct"]
assert cycles["winograd-4"][3] < plain[3] < min(cycles[method][3] for method in ffts)
assert 0.9 < cycles["overlap-add"][5] / plain[5] < 1.1
for kernel in kernels[2:]:
    assert cycles["overlap-add"][kernel] == cycles["auto"][kernel] < plain[kernel]
    assert cycles["split-composite"][kernel] < 1.5 * cycles["overlap-add"][kernel]
    assert min(cycles["fft"][kernel], cycles["composite"][kernel]) > plain[kernel]
assert plain[21] > 2 * cycles["overlap-add"][21]
assert run.cycles < direct.cycles
whole = neurosar.fpga.emulate(layer, input_shape=(32, 64, 64), method="fft")
assert "load weights" in str(neurosar.report(whole))
assert [plan.fft_size for plan in whole.plans.values()] == [128]
""",
    "your-own-chip": """
small, middle, large = reports[4], reports[32], reports[512]
assert small.energy == min(each.energy for each in reports.values())
assert 2.5 < small.latency / middle.latency < 3.6 and middle.energy < 1.2 * small.energy
assert middle.port_time * middle.throughput > 0.8
assert large.latency > 0.85 * middle.latency and large.energy > 2 * middle.energy
assert len({each.accuracy.after.accuracy for each in reports.values()}) == 1
import pytest
with pytest.raises(neurosar.NeurosarError, match="memory"):
    neurosar.remap(net, "fewest-cores", target=design(1, 1, memory=16))
""",
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.in_lava] * ("lava" in name)) for name in CLAIMS],
)
def test_a_notebook_runs_and_its_text_is_true(name, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = read(name)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    # This Python, whichever kernels the user has registered.
    kernel = AsyncKernelManager(ip="127.0.0.1")
    kernel.kernel_spec.argv[0] = sys.executable
    client = NotebookClient(
        notebook, kernel, timeout=600, record_timing=False, coalesce_streams=True
    )
    client.execute(cwd=tmp_path, cleanup_kc=True)
    notebook.cells.pop()
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    if os.environ.get("NEUROSAR_WRITE_NOTEBOOKS"):
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, FOLDER / f"{name}.ipynb")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_stored_notebook_has_its_pictures_and_nothing_of_the_machine(path):
    assert path.stem in CLAIMS
    assert path.stat().st_size < MAX_BYTES
    assert f"notebooks/{path.name}" in (FOLDER.parent / "README.md").read_text()
    notebook = read(path.stem)
    assert not any(cell.metadata for cell in notebook.cells)
    pictures = [output.get("data", {}).pop("image/png", None) for output in outputs(notebook)]
    assert any(pictures)
    for output in outputs(notebook):
        assert output.output_type != "error"
        assert output.get("name") != "stderr"
        assert not re.search(r"[\s'\"(]/\w+/|[A-Z]:\\\\| at 0x", str(output))
    for cell in notebook.cells:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", cell.source):
            assert (FOLDER / target).exists()
