"""Calls a fused function: finds a trace that fits the arguments, or makes one, and runs it.

fused         `fuse` and `Fused`. Begin here
trace_cache   the traces of one function
trace         makes a trace: a compiled pipeline with its guard
attempts      says when tracing must start again
parts         runs a trace that has library calls, as fused parts with those between them
data_reads    lets Python branch on a tensor's data while it is traced
progress      what one call has done so far, in case it must turn to another trace
encoding      a trace as a record, which is the string that files and PyTorch's saved graphs hold
nesting       how a saved function's arguments and results are nested, as plain data
saving        `Fused.save`: a trace as the parts of a file
loading       `load`: a file as a fused function
record        a bare record as one
"""
