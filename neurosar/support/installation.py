"""Which release this is, and where its files lie."""

from importlib.util import find_spec
from pathlib import Path

from neurosar.errors import NeurosarError, how_to_install

__version__ = "0.2.0"
SAFE_TORCH = "2.10"
"""The first release whose `weights_only` has neither CVE-2025-32434 nor CVE-2026-24747."""

PACKAGE = Path(__file__).parents[1]
# A wheel carries the hardware files inside the package; a checkout has them at the top.
_IN_WHEEL = PACKAGE / "targets" / "hardware"
HARDWARE = _IN_WHEEL if _IN_WHEEL.is_dir() else PACKAGE.parent / "hardware"


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise NeurosarError(f"ONNX files need onnx and onnxruntime. {how_to_install('onnx')}")


BUILT_IN_DESIGNS = {path.stem: path for path in sorted((HARDWARE / "designs").glob("*.yaml"))}
