"""Computes the answers that the emulated hardware gives, in its own fixed point."""

from neurosar.fpga.datapath.calibration import Calibration, calibrate
from neurosar.fpga.datapath.network import Answers, Datapath
from neurosar.fpga.datapath.quantiser import quantise
from neurosar.fpga.datapath.weights import Weights

__all__ = ["Answers", "Calibration", "Datapath", "Weights", "calibrate", "quantise"]
