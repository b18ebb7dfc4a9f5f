"""Workloads, their peers and the harnesses that `./dev bench` runs."""
