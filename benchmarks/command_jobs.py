"""What commands.py times. In each job, {n} is the size, and a file is named KIND-SIZE.SUFFIX."""

from typing import NamedTuple


class Job(NamedTuple):
    name: str
    unit: str
    sizes: tuple[int, ...]
    work: str
    """The arguments of the command, or Python whose last line is timed."""
    is_call: bool = False
    is_cold: bool = False
    """Whether Numba's cache is empty."""

    def output(self, size):
        """What follows -o. Other jobs that name it have this one make it; a folder starts empty."""
        return self.work.format(n=size).partition(" -o ")[2]


def call(name, unit, sizes, *lines):
    return Job(name, unit, sizes, "\n".join(lines), is_call=True)


ONCE = "", (0,)
SAMPLES = "images", (141, 1410)
TRAINING = "images", (423, 4230)
STEPS = "steps", (8, 80)
NEURONS = "neurons", (64, 208)  # by the side of an image
DEPTH = "layers", (10, 100)
CNN_DEPTH = "layers", (5, 50)
RECORDINGS = "recordings", (100, 1000)
POINTS = "points", (4, 40)
SHOWN = {("neurons", 64): "459 k", ("neurons", 208): "4.85 M"}

_REFERENCE = "convert siamese.pt --model siamese.py:SiameseSNN --input-shape 2,64,64"
_WIDE = "convert wide-{n}.pt --model models.py:wide --arg side={n} --input-shape 2,{n},{n}"
_DEEP = "convert deep-{n}.pt --model models.py:deep --arg layers={n} --input-shape 128"
_USUAL = "convert usual-{n}.pt --model models.py:usual --arg layers={n} --input-shape 128"
_USUAL += " --input-kind values --steps 25 --data flat-1000.npz"
_EVENTS = "convert cnn_sinabs.nir --exporter sinabs --step-time 1e-3"
_FPGA = "fpga models.py:cnn --arg layers={n} --input-shape 2,64,64"
_SIMULATE = "simulate wide-64.h5 --data"
_NET = "net = neurosar.load('wide-64.h5')"
_WIDE_NET = "net = neurosar.load('wide-{n}.h5')"
_DEEP_NET = "net = neurosar.load('deep-{n}.h5')"
_IMAGES = "images = np.load('chips-{n}.npz')['images']"

JOBS = [
    Job("--help", *ONCE, "--help"),
    Job("targets", *ONCE, "targets"),
    Job("demo, compiling the kernels", *ONCE, "demo -o out", is_cold=True),
    Job("convert", *NEURONS, _WIDE + " --steps 8 -o wide-{n}.h5"),
    Job("convert", *STEPS, _REFERENCE + " --steps {n} -o out.h5"),
    Job("convert", *DEPTH, _DEEP + " --input-kind spikes --steps 25 -o deep-{n}.h5"),
    Job("convert --data", *TRAINING, _REFERENCE + " --steps 8 --data chips-{n}.npz -o out.h5"),
    Job("convert --stock", "layers", (3, 30), _USUAL + " --stock -o stock-{n}.h5"),
    Job("convert --repair", "layers", (3,), _USUAL + " --weight-bits 3 --repair -o out.h5"),
    Job("convert of events", *RECORDINGS, _EVENTS + " --data events-{n}.zip -o camera-{n}.h5"),
    Job("convert from NIR", *DEPTH, "convert deep-{n}.nir --dt 1e-4 --steps 25 -o out.h5"),
    Job("convert from netx", *DEPTH, "convert deep-{n}.net -o out.h5"),
    Job("simulate, compiling the kernels", *ONCE, _SIMULATE + " chips-141.npz", is_cold=True),
    Job("simulate", *SAMPLES, _SIMULATE + " chips-{n}.npz -o samples-{n}.h5"),
    Job("simulate", *STEPS, _SIMULATE + " chips-141.npz --steps {n} -o steps-{n}.h5"),
    Job("simulate", *NEURONS, "simulate wide-{n}.h5 --data sides-{n}.npz -o neurons-{n}.h5"),
    Job("simulate", *DEPTH, "simulate deep-{n}.h5 --data flat-1000.npz -o layers-{n}.h5"),
    Job(
        "simulate of events",
        *RECORDINGS,
        "simulate camera-100.h5 --data events-{n}.zip -o ragged-{n}.h5",
    ),
    Job("report of events to HTML", *RECORDINGS, "report ragged-{n}.h5 -o out.html"),
    Job("export to a folder", "layers", (3, 30), "export stock-{n}.h5 -o out/"),
    Job("report", *SAMPLES, "report samples-{n}.h5"),
    Job("report to HTML", *STEPS, "report steps-{n}.h5 -o out.html"),
    Job("report to HTML", *NEURONS, "report neurons-{n}.h5 -o out.html"),
    Job("report to HTML", *DEPTH, "report layers-{n}.h5 -o out.html"),
    Job("report to HTML", "runs", (2, 20), "report runs-{n}.each -o out.html"),
    Job("report of a CNN to HTML", *CNN_DEPTH, "report cnn-{n}.h5 -o out.html"),
    Job("export to netx", *NEURONS, "export wide-{n}.h5 -o out.net"),
    Job("export to netx", *DEPTH, "export deep-{n}.h5 -o deep-{n}.net"),
    Job("export to NIR", *NEURONS, "export wide-{n}.h5 --dt 1e-4 -o out.nir"),
    Job("export to NIR", *DEPTH, "export deep-{n}.h5 --dt 1e-4 -o deep-{n}.nir"),
    Job("data prepare", "images", (1000, 10_000), "data prepare archives-{n}.dir/scenes -o out.h5"),
    Job("train", *TRAINING, "train --preset compact --epochs 1 --data chips-{n}.npz -o out.pt"),
    Job(
        "fpga",
        *CNN_DEPTH,
        _FPGA + " -o cnn-{n}.h5",
    ),
    Job("fpga --data", *SAMPLES, "fpga models.py:cnn --arg layers=5 --data chips-{n}.npz"),
    Job("rtl", *ONCE, "rtl -o out"),
    Job("sweep", *POINTS, "sweep points-{n}.yaml -o sweep-{n}.dir"),
    Job("sweep, nothing missing", *POINTS, "sweep points-{n}.yaml --output sweep-{n}.dir"),
    Job(
        "tables, one row",
        "images",
        (24, 240),
        "tables --only siamese-max-t4 --epochs 1 --data chips-{n}.npz --test unseen-24.npz -o out",
    ),
    call(
        "convert",
        *DEPTH,
        "from models import deep; model = deep({n})",
        "neurosar.convert(model, input_shape=(128,), steps=25)",
    ),
    call("load", *NEURONS, "neurosar.load('wide-{n}.h5')"),
    call("Network.save", *NEURONS, _WIDE_NET, "net.save('out.h5')"),
    call("remap", *NEURONS, _WIDE_NET, "neurosar.remap(net)"),
    call("remap", *DEPTH, _DEEP_NET, "neurosar.remap(net)"),
    call("poisson", *SAMPLES, _IMAGES, "neurosar.poisson(images, 8)"),
    call("read_chips", *SAMPLES, _NET, "neurosar.read_chips(net, 'pictures-{n}.dir')"),
    call("simulate", *SAMPLES, _NET, _IMAGES, "neurosar.simulate(net, Dataset(images=images))"),
    call("report", *SAMPLES, "run = neurosar.load('samples-{n}.h5')", "neurosar.report(run)"),
    call(
        "effective_operations",
        "images",
        (14, 141),
        _NET,
        "neurosar.effective_operations(net, 'chips-{n}.npz')",
    ),
    call(
        "neurobench",
        "images",
        (14, 141),
        _NET,
        "neurosar.neurobench(net, 'chips-{n}.npz')",
    ),
    call(
        "Stream",
        "steps",
        (10_000, 100_000),
        "stream = neurosar.Stream(neurosar.load('deep-10.h5'))",
        "spikes = np.random.default_rng(0).random(({n}, 1, 128)) < 0.2; stream.step(spikes[0])",
        "[stream.step(now) for now in spikes]; stream.run()",
    ),
    call(
        "replace_convs",
        *CNN_DEPTH,
        "from models import cnn; model = cnn({n})",
        "neurosar.fpga.replace_convs(model, method='split-composite')",
    ),
    call(
        "emulate",
        *CNN_DEPTH,
        "from models import cnn; model = cnn({n})",
        "neurosar.fpga.emulate(model, input_shape=(2, 64, 64))",
    ),
]

LAVA_JOBS = [
    Job("simulate --backend lava", "images", (1, 10), _SIMULATE + " chips-{n}.npz --backend lava"),
    call("to_lava", *NEURONS, _WIDE_NET, "neurosar.to_lava(net)"),
    call("to_lava", *DEPTH, _DEEP_NET, "neurosar.to_lava(net)"),
]
