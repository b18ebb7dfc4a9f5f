"""Arrays, whether real or traced. Nothing here traces or calls a function.

dtypes       element types and devices
tensor       the methods and operators that proxies and arrays share
array        `Array`, detfuse's own array
interop      tells what each argument is, and takes other libraries' arrays
containers   copies the lists, tuples and dicts that hold arrays
layouts      arithmetic on strides
op_table     the ops, for the methods that call them
signatures   the types in ops' signatures
"""
