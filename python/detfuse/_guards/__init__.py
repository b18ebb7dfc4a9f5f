"""Finds what a Python function reads and changes outside itself, while it runs once.

What it read becomes a guard, a test that each later call must pass to use the same trace. If it has
an effect, such as a `print` or a write to a global, its trace serves one call only.

    watch               the profiling hook that sees each function start. Begin here
    bytecode            the names that a piece of code can read and write
    reads, namespaces   follow those names to objects, and guard them
    builder             collects the steps of a guard, which C++ runs
    effects, snapshots  notice changes to those objects, and undo them
    identity            guards whether two arrays are one object
    builtin_overrides   a `type` and a `len` that know proxies
    origin              which line of the user's code is running
"""
