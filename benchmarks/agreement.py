"""How well the reference checkpoint's answers survive conversion, and whether Lava agrees.

Usage: python benchmarks/agreement.py FOLDER, with the folder as for reference.py.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from reference import load_reference
from timing import header, row

import neurosar
from neurosar.lava.install import has_lava
from neurosar.network.layers import TALLIES


def main():
    folder = Path(sys.argv[1])
    model, spikes, labels = load_reference(folder)
    with torch.no_grad():
        expected = (
            torch.cat([model(part) for part in spikes.split(8, 1)], 1).sum(0).argmax(1).numpy()
        )
    print(f"snnTorch is right on {(expected == labels).mean():.1%} of {len(labels)} images.\n")
    header("target", "weight bits", "calibrated", "same predictions", "accuracy")
    train = folder / "data/sentinel1-ships/train.npz"
    settings = [("float", None, None), ("loihi1", 8, None)]
    for target, bits, data in settings + [
        ("loihi2", b, d) for b in (8, 4, 2) for d in (None, train)
    ]:
        network = neurosar.convert(model, spikes[:, :1], target, weight_bits=bits, data=data)
        found = neurosar.simulate(network, spikes).predictions
        row(
            target,
            bits or "",
            "yes" if data else "no",
            (found == expected).sum(),
            f"{(found == labels).mean():.1%}",
        )

    if has_lava():
        network = neurosar.convert(model, spikes[:, :1])
        record = [name for name in network.by_name if name in network.spiking and "pool" in name]
        engine, lava = (
            neurosar.simulate(network, spikes, backend=b, record=record) for b in ("engine", "lava")
        )
        pairs = [(engine.output, lava.output)]
        pairs += [(engine.traces[name].spikes, lava.traces[name].spikes) for name in record]
        for name, layer in engine.layers.items():
            pairs += [
                (getattr(layer, count), getattr(lava.layers[name], count)) for count in TALLIES
            ]
        different = sum(np.count_nonzero(a != b) for a, b in pairs)
        print(
            f"\nLava differs in {different} of {sum(a.size for a, _ in pairs):,} spikes and counts."
        )


if __name__ == "__main__":
    main()
