"""From an ONNX file to a `Cnn`.

ONNX Runtime runs the file once, which gives every shape and constant. What depends on the image
becomes a torch module, is checked node by node against that run, and is imported like any other.
"""
