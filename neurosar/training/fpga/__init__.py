"""Trains a CNN through the fixed point of an emulated FPGA."""

from neurosar.training.fpga.hook import ForFpga

__all__ = ["ForFpga"]
