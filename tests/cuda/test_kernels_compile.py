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
def test_each_kernel_compiles_without_a_warning_and_fits_the_cards():
    script = ROOT / "tests/helpers/kernel_cases.py"
    command = [sys.executable, "-W", "error::UserWarning", script, "80", "90"]
    found = json.loads(subprocess.check_output(command, env=os.environ | {"TRITON_INTERPRET": "0"}))
    for built in (found["80"], found["90"]):
        assert {name for name, *_ in built} == KERNELS
        assert max(shared for _, shared, _ in built) <= SHARED_BYTES
        assert {name for name, _, ptx in built if "mma" in ptx} == {"fire", "weigh", "tally_blocks"}
        assert not [name for name, _, ptx in built if "16x2" in ptx], "see tiles.wide"
