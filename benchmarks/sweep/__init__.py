"""Everyday calls that no other workload times, beside what a user would write instead."""

from benchmarks.sweep import arrays, conversions, files, large_rows, single_calls, torch_arguments  # noqa: F401
