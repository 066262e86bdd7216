import json
import os
import subprocess
import sys

import pytest
from places import ROOT

KERNELS = {"fire", "weigh", "any_in_window", "tally_blocks", "combine_pieces", "draw"}
SHARED_BYTES = 99 << 10
"""The least that a block can have on any card from compute capability 8.0 on."""


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 90])
def test_each_kernel_compiles_and_fits_the_card(capability):
    command = [sys.executable, ROOT / "tests/helpers/kernel_cases.py", str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    built = json.loads(subprocess.check_output(command, env=environment))
    assert {name for name, *_ in built} == KERNELS
    assert max(shared for _, shared, _ in built) <= SHARED_BYTES
    on_tensor_cores = {name for name, _, products in built if products}
    assert on_tensor_cores == {"fire", "weigh", "tally_blocks"}
