"""Loading weights into a model from the files that people really have, without running them."""

import logging
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import snntorch as snn
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.parameter import is_lazy
from torch.torch_version import TorchVersion

from neurosar.errors import BadFileError, NeurosarError
from neurosar.support.files import require_file
from neurosar.support.installation import SAFE_TORCH

MAX_NESTING = 4
MAX_COMPRESSION = 100
"""torch compresses nothing, but it reads a checkpoint that was zipped again."""
_MOST_VISITS = 8
"""How often one dict is searched, since a pickle can hold it under endless keys."""
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_NEURON_STATE = ("mem", "syn", "syn_exc", "syn_inh", "spk", "reset")
"""Some versions of snnTorch save these with a neuron."""
_PROFILED = ("total_ops", "total_params")
"""The profiler thop leaves these on every module."""
_ADDED_LATER = re.compile(r"(^|\.)(graded_spikes_factor|reset_mechanism_val|num_batches_tracked)$")

State = dict[str, torch.Tensor]

_log = logging.getLogger(__name__)


class _Inert:
    """Stands in for any class or function that a checkpoint names, so that none of them runs."""

    container: type | None = None
    """What to make instead, for a class that pickle goes on to fill with items."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        return cls.container() if cls.container else super().__new__(cls)

    def __setstate__(self, state: object) -> None:
        pass


def _stand_in(name: str) -> tuple[type, str]:
    is_mapping = re.search(r"(dict|cfgnode|config)$", name, re.IGNORECASE)
    container = OrderedDict if is_mapping else list if name.endswith(("deque", "list")) else None
    return type("Inert", (_Inert,), {"container": container}), name


def require_safe_unpickling(what: object) -> None:
    """Call this before torch opens any pickle, whether here or inside another library."""
    if TorchVersion(torch.__version__) < SAFE_TORCH:
        raise NeurosarError(
            f"Cannot open {what}: on torch {torch.__version__} a pickle can run code, even with "
            f'weights_only=True. Upgrade with pip install "torch>={SAFE_TORCH}", or give the '
            "weights as a .safetensors checkpoint."
        )


def read_checkpoint(path: Path) -> Any:
    require_file(path)
    resave = (
        "In the program that made it, save the weights alone: "
        'torch.save(model.state_dict(), "weights.pt")'
    )
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        require_safe_unpickling(path)
        foreign = []
        if zipfile.is_zipfile(path):
            _require_intact(path)
            foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        # Stand-ins let the weights load beside NumPy scalars, argparse options and the like.
        with torch.serialization.safe_globals([_stand_in(name) for name in foreign]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except NeurosarError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        if re.search("Unsupported (global|class)|GLOBAL|(?i:TorchScript)|Can only", str(error)):
            raise BadFileError(
                f"{path} holds pickled Python objects, which are never run. {resave}"
            ) from None
        raise BadFileError(
            f"{path} is truncated, damaged or not a checkpoint. Copy or save it again."
        ) from error
    if next(_states(content), None) is None:
        is_model = any(
            isinstance(v, _Inert)
            for v in (content.values() if isinstance(content, dict) else [content])
        )
        held = "a pickled whole model, which is never run" if is_model else "no state dict"
        raise BadFileError(f"{path} holds {held}. {resave}")
    return content


def _require_intact(path: Path) -> None:
    """torch writes a checksum for each tensor, unless told not to, and never compares it."""
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_COMPRESSION * path.stat().st_size:
            raise BadFileError(
                f"{path} unpacks to {size:,} bytes; the limit is {MAX_COMPRESSION} times its size. "
                "Give it as torch.save wrote it."
            )
        for entry in archive.infolist():
            with archive.open(entry) as member:
                while entry.CRC and member.read(1 << 20):
                    pass


def _states(checkpoint: object) -> Iterator[tuple[str, State]]:
    """Yield every dict of tensors in a checkpoint, with the keys that lead to it."""
    visits: Counter[int] = Counter()

    def search(content: object, key: str, depth: int) -> Iterator[tuple[str, State]]:
        if not isinstance(content, Mapping | list | tuple) or depth > MAX_NESTING:
            return
        visits[id(content)] += 1
        if visits[id(content)] > _MOST_VISITS:
            return
        items = content.items() if isinstance(content, Mapping) else [*enumerate(content[:16])]
        if state := {str(k): v for k, v in items if isinstance(v, torch.Tensor)}:
            yield key, state
        for name, inner in items:
            yield from search(inner, f"{key}/{name}".lstrip("/"), depth + 1)

    return search(checkpoint, "", 0)


def load_checkpoint(
    model: nn.Module, checkpoint: str | Path | Mapping[str, Any], key: str | None = None
) -> set[str]:
    """Load the one state dict that fits the model. `key` chooses where several do.

    Returns the model's names for its entries, with those of any neuron state that it holds.
    """
    is_file = not isinstance(checkpoint, Mapping)
    label = str(checkpoint) if is_file else "The state dict"
    content = checkpoint if isinstance(checkpoint, Mapping) else read_checkpoint(Path(checkpoint))
    own = model.state_dict()
    own = {name: tensor for name, tensor in own.items() if not _is_scratch(model, name)}
    names = {_WRAPPERS.sub("", name): name for name in own}
    candidates, saved = {}, {}
    for place, state in _states(content):
        state = _unpruned({_WRAPPERS.sub("", name): t for name, t in state.items()}, names)
        for prefix in _prefixes(state, names):
            part = {
                name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)
            }
            at = f"{place}/{prefix}".strip("/.")
            saved[at] = {names.get(name, name) for name in part}
            candidates[at] = {
                names.get(name, name): t
                for name, t in part.items()
                if name in names or not _is_scratch(model, name)
            }
    if key is not None:
        chosen = {place: s for place, s in candidates.items() if f"{place}/".startswith(f"{key}/")}
        if not chosen:
            raise NeurosarError(
                f"{label} has no weights under '{key}'. It has: {list(candidates)}."
            )
        candidates = chosen
    if not candidates:
        raise BadFileError(f"{label} holds no tensors.")
    optional = {
        f"{path}.{key}".lstrip(".")
        for path, module in model.named_modules(remove_duplicate=False)
        for key, _ in module.named_buffers(recurse=False)
        if _ADDED_LATER.search(key) and isinstance(module, snn.SpikingNeuron | _NormBase)
    }
    problems = {place: _mismatches(state, own, optional) for place, state in candidates.items()}
    fitting = [place for place, found in problems.items() if not found]
    if len(fitting) > 1:
        raise NeurosarError(
            f"{label} holds several sets of weights that fit the model: {', '.join(fitting)}. "
            "Choose one with checkpoint_key (--key)."
        )
    if not fitting:
        nearest = problems[
            max(problems, key=lambda place: len(candidates[place].keys() & own.keys()))
        ]
        more = f"; and {len(nearest) - 4} more" if len(nearest) > 4 else ""
        raise BadFileError(
            f"{label} does not fit {type(model).__name__}: {'; '.join(nearest[:4])}{more}. "
            "Check the model and its constructor's arguments (--arg)."
        )
    state = candidates[fitting[0]]
    _log.info("Loading %d tensors into %s", len(state), type(model).__name__)
    wanted = [name for name in own if name in state]
    for name in wanted:
        # Built with threshold=1, a neuron holds an integer, which would cut off a trained 0.7.
        if state[name].is_floating_point() and not own[name].is_floating_point():
            buffer = model.get_buffer(name)
            buffer.data = buffer.data.float()
    model.load_state_dict(
        {name: state[name].reshape(_shape_for(state[name], own[name])) for name in wanted},
        strict=False,
    )
    return saved[fitting[0]]


def _is_scratch(model: nn.Module, name: str) -> bool:
    """Whether this entry of a state dict is a neuron's state or a profiler's count."""
    path, _, key = _WRAPPERS.sub("", name).rpartition(".")
    if key not in (*_NEURON_STATE, *_PROFILED):
        return False
    modules = model.named_modules(remove_duplicate=False)
    owner = next((m for at, m in modules if _WRAPPERS.sub("", f"{at}.")[:-1] == path), None)
    if isinstance(getattr(owner, key, None), nn.Parameter):
        return False
    return key in _PROFILED or isinstance(owner, snn.SpikingNeuron)


def _shape_for(stored: torch.Tensor, own: torch.Tensor) -> torch.Size:
    """A lazy layer takes its shape from the checkpoint."""
    return stored.shape if is_lazy(own) else own.shape


def _unpruned(state: State, names: Mapping[str, str]) -> State:
    """torch's pruning saves a weight as two tensors, which a freshly built model does not have."""
    if not any(name.endswith("_mask") for name in names):
        for name in [name.removesuffix("_mask") for name in state if name.endswith("_mask")]:
            weight = state.get(f"{name}_orig")
            if weight is not None and weight.shape == state[f"{name}_mask"].shape:
                state[name] = state.pop(f"{name}_orig") * state.pop(f"{name}_mask")
    return state


def _prefixes(state: State, names: Mapping[str, str]) -> set[str]:
    """Find what may stand before the model's own names, as a Lightning module's `model.` does."""
    anchor = max((name for name in names if not _ADDED_LATER.search(name)), key=len, default="")
    return {name.removesuffix(anchor) for name in state if f".{name}".endswith(f".{anchor}")} or {
        ""
    }


def _odd_kind(tensor: object) -> str | None:
    if not isinstance(tensor, torch.Tensor):  # a module's extra state
        return None
    kinds = {
        "sparse": tensor.layout != torch.strided,
        "quantised by torch": tensor.is_quantized,
        "complex": tensor.is_complex(),
        "a meta tensor": tensor.is_meta,
    }
    return next((kind for kind, applies in kinds.items() if applies), None)


def _mismatches(state: State, own: Mapping[str, torch.Tensor], optional: set[str]) -> list[str]:
    found = []
    for name in {**own, **state}:
        if name not in own:
            found.append(f"the model has no '{name}'")
        elif name not in state:
            found += [] if name in optional else [f"'{name}' is missing"]
        elif (kind := _odd_kind(state[name])) and kind != _odd_kind(own[name]):
            found.append(f"'{name}' is {kind} there, where plain real numbers are needed")
        elif (
            state[name].shape != _shape_for(state[name], own[name])
            and max(state[name].numel(), own[name].numel()) > 1
        ):
            found.append(
                f"'{name}' is {list(state[name].shape)} there and {list(own[name].shape)} in the "
                "model"
            )
    return found
