"""FPGA files, resources and energy, against hand calculations."""

import json

import pytest
from places import STORED
from typer.testing import CliRunner

from neurosar.cli import app
from neurosar.errors import BadFileError, DoesNotFitError, NeurosarError
from neurosar.fpga.design import Array, Design, Dram, FftEngine, Store, Words
from neurosar.fpga.energy import price
from neurosar.fpga.fft_resources import Memory
from neurosar.fpga.resources import check_fits, dram_of, engine_usage, pack, resources
from neurosar.fpga.schedule.counts import Access, Counts, StageCounts
from neurosar.targets import built_in, load_target
from neurosar.targets.fpga import Fpga, load_fpga

ZYNQ, ZCU, STRATIX = map(load_fpga, ("zynq7020", "ZCU102", "stratix10"))


@pytest.fixture
def edited(tmp_path):
    def write(old, new, name="zcu102"):
        text = built_in("fpga")[name].read_text()
        assert old in text
        (tmp_path / "mine.yaml").write_text(text.replace(old, new, 1))
        return tmp_path / "mine.yaml"

    return write


def test_the_built_in_devices():
    assert [(each.dsps, each.ram_blocks) for each in (ZYNQ, ZCU, STRATIX)] == [
        (220, 280),
        (2520, 1824),
        (5760, 11721),
    ]
    assert dram_of(ZCU) == Dram(153_600 // 200, 16, 8)
    assert Fpga.model_validate_json(ZCU.model_dump_json()) == ZCU


def test_a_stored_file_opens():
    fpga = load_fpga(STORED / "fpga-hardware-v1.yaml")
    assert (fpga.name, fpga.clock_hz, fpga.dram_bits_per_cycle) == ("my-board", 100e6, 341)


def test_an_edited_copy_does_not_pass_for_the_built_in_device(edited):
    mine = load_fpga(edited("2520", "900"))
    assert (mine.name, mine.dsps) == ("zcu102 (mine.yaml)", 900)
    assert mine.dsp.blocks.assumption.startswith("edited from the 2,520 blocks of fpgaconvnet")
    assert mine.ram.blocks.source
    assert load_fpga(edited("2520", "2520")) == ZCU


def test_bytes_are_eight_bits(edited):
    mine = load_fpga(edited("153.6\n    unit: Gb/s", "19.2\n    unit: GB/s"))
    assert dram_of(mine) == dram_of(ZCU)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2520", "-1", "dsp.blocks.value"),
        ("Gb/s", "gb/s", "dram.bandwidth.unit"),
        ("153.6", "0.1", "0 bits a cycle"),
        ("format_version: 3", "format_version: 4", "format_version"),
        ("kind: fpga", "kind: asic", "kind"),
        ("kind: fpga", "", "has no line 'kind: fpga'"),
    ],
)
def test_a_bad_file_names_the_field(edited, old, new, message):
    with pytest.raises(BadFileError, match=message):
        load_fpga(edited(old, new))


def test_a_target_of_the_other_kind_is_named_as_such(edited):
    for fpga in ("zcu102", edited("2520", "900"), ZCU):
        with pytest.raises(NeurosarError, match=r"is an FPGA, .*neurosar fpga.* loihi2"):
            load_target(fpga)
    for chip in ("loihi2", load_target("loihi2")):
        with pytest.raises(NeurosarError, match=r"is a neuromorphic chip, .* zcu102"):
            load_fpga(chip)
    with pytest.raises(NeurosarError, match="Use one of stratix10, zcu102, zynq7020, or"):
        load_fpga("zcu104")


def test_the_command_lists_shows_and_copies(tmp_path):
    def targets(*arguments):
        return CliRunner().invoke(app, ["targets", *map(str, arguments)]).stdout

    assert json.loads(targets("--json"))["fpgas"][1]["dsp_blocks"] == 2520
    assert "512 x 36, 1024 x 18" in targets("zcu102")
    targets("zynq7020", "-o", tmp_path / "mine.yaml")
    assert json.loads(targets(tmp_path / "mine.yaml", "--json"))["ram"]["blocks"]["value"] == 280


@pytest.mark.parametrize(
    ("width", "depth", "amd", "intel"),
    [(36, 512, 1, 1), (37, 512, 2, 1), (18, 1025, 2, 2), (1, 16384, 1, 8), (720, 65, 20, 18)],
)
def test_memories_take_whole_blocks(width, depth, amd, intel):
    memories = [Memory("any", 3, width, depth)]
    assert pack(ZYNQ, memories) == (0, 3 * amd, 0)
    assert pack(STRATIX, memories) == (0, 3 * intel, 0)


def test_shallow_memories_and_adders_take_logic():
    assert pack(ZYNQ, [Memory("any", 1, 30, 64)], logic_bits=100) == (0, 0, 10 * 4 + 100)
    assert pack(STRATIX, [Memory("any", 1, 30, 64)], logic_bits=100) == (0, 0, 4 * 10 + 50)


def test_wide_products_take_several_multipliers():
    def dsps(fpga, bits, winograd=0):
        array = Array(in_lanes=4, out_lanes=8, winograd=winograd)
        return resources(Design(array=array, words=Words.of(bits)), fpga).dsps

    # Each of the 8 requantisers cuts a sum into three slices, and takes a block for each.
    assert [dsps(each, 16) for each in (ZYNQ, ZCU, STRATIX)] == [32 + 24, 32 + 24, 16 + 24]
    # Transformed inputs have 8 bits more: 24 x 16, and then 26 x 18.
    assert [dsps(each, 16, 4) for each in (ZYNQ, ZCU, STRATIX)] == [32 + 24, 32 + 24, 32 + 24]
    assert [dsps(each, 18, 4) for each in (ZYNQ, ZCU, STRATIX)] == [64 + 24, 32 + 24, 32 + 24]


def test_two_8_bit_products_share_a_multiplier_that_is_wide_enough():
    def added(fpga):
        arrays = (Array(in_lanes=4, out_lanes=8, paired=paired) for paired in (True, False))
        paired, plain = (resources(Design(array=x, words=Words.of(8)), fpga).dsps for x in arrays)
        return paired - plain

    assert [added(each) for each in (ZYNQ, ZCU, STRATIX)] == [0, 0, 16]


def test_the_arrays_memories_by_hand():
    array = Array(in_lanes=8, out_lanes=9, input_depth=1024, weight_depth=32, tile_depth=256)
    inputs, weights, sums, in_and_out = 8 * 2, 9 * 16 // 36, 2 * 9 * 48 // 36, 3 * 9 * 16 // 36
    assert resources(Design(array=array), ZYNQ).ram_blocks == inputs + weights + sums + in_and_out
    # 1,024 entries of 9 x 16 bits.
    stored = Design(array=array, store=Store(maps=18_432))
    assert resources(stored, ZYNQ).by_unit["store"].ram_blocks == 8


@pytest.mark.parametrize(
    ("size", "inputs", "outputs", "bits", "luts"),
    [(8, 1, 1, 16, 7_759), (4, 4, 1, 16, 10_258), (4, 8, 4, 8, 17_155), (16, 3, 8, 16, 40_457)],
)
def test_the_engines_logic_is_near_what_yosys_found(size, inputs, outputs, bits, luts):
    """benchmarks/rtl_synthesis.py gave these counts, with these words."""
    engine = FftEngine(size=size, in_lanes=inputs, out_lanes=outputs)
    inner = {"spectrum": bits + 8, "twiddle": max(bits, 10), "accumulator": 2 * bits + 16}
    words = Words(activation=bits, weight=bits, **inner)
    assert engine_usage(engine, words, ZYNQ).cells == pytest.approx(luts, rel=0.05)


def test_adder_trees_keep_a_wide_engine_out():
    """Its DSP and RAM blocks fit. Each of its 512 pairs of lanes takes about 200 LUTs."""
    engine = FftEngine(size=16, in_lanes=16, out_lanes=32, weight_rows=2)
    with pytest.raises(
        DoesNotFitError, match=r"needs [\d,]+ usable LUTs, and zcu102 has 232,968\."
    ):
        check_fits(Design(array=Array(in_lanes=2, out_lanes=48), fft=engine), ZCU)


def test_a_design_that_is_too_large_is_refused_with_amounts():
    with pytest.raises(DoesNotFitError, match="needs 304 DSP blocks, and zynq7020 has 220"):
        check_fits(Design(array=Array(in_lanes=16, out_lanes=16)), ZYNQ)
    # Transforms of 4 points need no multiplier, but they are not free.
    engine = FftEngine(in_lanes=48, out_lanes=1, size=4, input_depth=32, accumulator_depth=64)
    with pytest.raises(DoesNotFitError, match="usable LUTs, and zynq7020 has 45,220"):
        check_fits(Design(array=Array(in_lanes=1, out_lanes=1), fft=engine), ZYNQ)


def test_energy_by_hand():
    accesses = Access("dram", "read", "weights", 10, 16), Access("sums", "write", "weights", 5, 48)
    counts = Counts(200, (StageCounts("any", 1, 1, 0, 0, 0, 1000, 30, 0, accesses),))
    picojoules = {name: 1e12 * joules for name, joules in price(counts, 1e-6, ZCU).items()}
    assert picojoules == pytest.approx(
        {"DRAM": 3200, "on-chip RAM": 48, "multiplies": 4000, "additions": 30, "static": 1.5e6}
    )
    assert price([counts, counts], 1e-6, ZCU)["DRAM"] == pytest.approx(6400e-12)
