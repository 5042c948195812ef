"""An evaluator of array expressions that needs no compiling for each expression.

NumPy code run on a `Tensor`, or a PyTensor graph lowered to such code, records a tape of
instructions. Each instruction is one operation in a nest of loops, whose machine code serves every
tape. Nothing here knows of joint models.
"""
