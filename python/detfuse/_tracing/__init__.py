"""Runs a Python function on proxies, which add each op to a graph in place of computing it.

tracer             the state of one run, and `apply`, which adds an op. Begin here
proxies            what the function gets for an array, and for a list of arrays
number_proxy       what it gets for a size or a number
arguments          puts proxies into its arguments, and finds them in its results
aliasing, strides  views and writes in place, on a graph that has only values
modes, autocast    what PyTorch's gradient mode and autocast do to each op
journal, replay    the run as plain data, and how to repeat that in another trace
partition          cuts a journal into the parts between its library calls
"""
