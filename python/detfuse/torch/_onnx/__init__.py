"""Teaches `torch.onnx.export` to write `torch.ops.detfuse` as nodes that hosts/onnxruntime/ runs.

    numbers   a node's integers and reals, as values of the ONNX graph
    nodes     the stored form of a node, and each op's translation to it

Only the exporter calls the translations, so only it needs onnxscript.
"""
