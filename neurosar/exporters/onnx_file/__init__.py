"""Writes a quantised CNN as ONNX, with standard float operators between Q and DQ nodes."""
