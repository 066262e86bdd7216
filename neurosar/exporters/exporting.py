"""`neurosar.export`: a network in another tool's format."""

import os
from pathlib import Path

from neurosar.errors import NeurosarError
from neurosar.exporters.onnx_file.from_run import export_run
from neurosar.fpga.run import FpgaRun
from neurosar.network.graph import Network, require_network
from neurosar.support.files import is_onnx
from neurosar.support.overwriting import check_output

_ENDINGS = (".net", ".nir")


def export(
    network: Network | FpgaRun,
    path: str | Path,
    *,
    dt: float | None = None,
    data: object = None,
    samples: int | None = None,
    steps: int | None = None,
) -> list[str]:
    """Write a network in another tool's format: netx, NIR, a folder for Lava, or ONNX.

    A netx file keeps a chip's integers exactly. A NIR file holds floats, so some spikes of a
    quantised network differ there. A folder holds the weights, a script that runs them on Lava's
    stock processes without neurosar, and samples that it checks itself on. None needs Lava here.
    An ONNX file holds the quantised CNN of an FPGA run, with its integers.

    Args:
        network: The network. For netx and for a folder, it must have been converted for a chip.
            For ONNX it is a run of `neurosar.fpga.emulate` with data.
        path: What to write. Its ending chooses the format: `.net`, `.nir`, `.onnx`, or for a folder
            a slash or none. An existing folder must be empty, or hold only an earlier export.
        dt: The length of a step in seconds. NIR needs it, and the others ignore it.
        data: A folder's samples, in any form that `simulate` takes. The default is random input.
        samples: How many of them a folder gets, by default 8.
        steps: The steps of each, by default the network's own number.

    Returns:
        Notes on what the file's user must know, such as how to load and step it.

    Raises:
        UnsupportedError: The format cannot express one of the layers, which the message names.
        NeurosarError: The ending is unknown, `dt` is missing, the file cannot be written, or the
            network was made from it.

    Example:
        ```python
        network = neurosar.load("net.h5")
        for note in neurosar.export(network, "net.nir", dt=1e-4):
            print(note)
        ```
    """
    if isinstance(network, FpgaRun) != is_onnx(path):
        raise NeurosarError(
            f"Cannot export {path}: ONNX is for a run of neurosar fpga, and the other formats are "
            "for a network of neurosar convert."
        )
    if isinstance(network, FpgaRun):
        if not (dt is None and data is None and samples is None and steps is None):
            raise NeurosarError(f"For {path}, leave out dt, data, samples and steps.")
        return export_run(network, Path(path))
    require_network(network, "export")
    ends_in_slash, path = str(path).endswith(("/", os.sep)), Path(path)
    if ends_in_slash or not path.suffix or (path.is_dir() and path.suffix.lower() not in _ENDINGS):
        from neurosar.exporters.lava_folder import write_folder

        return write_folder(network, path, data, samples, steps)
    if path.suffix.lower() not in _ENDINGS:
        raise NeurosarError(
            f"Cannot export {path}: name a .net (netx) or a .nir (NIR) file, or a folder with a "
            "slash at its end."
        )
    if not (data is None and samples is None and steps is None):
        raise NeurosarError(
            f"Only a folder holds samples. For {path}, leave out data, samples and steps."
        )
    if path.suffix.lower() == ".net":
        from neurosar.lava.netx_file import write_netx

        return write_netx(network, path)
    from neurosar.exporters.nir_file import write_nir

    check_output(path, network)
    return write_nir(network, path, dt)
