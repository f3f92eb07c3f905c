"""PyTorch modules on Pacenote.

TorchDynamo captures graphs, and guards them against changes in Python's state. `partition` cuts each graph into the
stretches that Pacenote can take, and a `Region` turns one of those into engines, by way of ONNX, on its first call.
"""
