"""The signature and the docstring of each op. csrc/ops/ has their logic, in the same two folders.

An op passes its arguments to `apply`. Under `@op` it can also be called directly, on arrays.
"""
