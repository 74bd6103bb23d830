"""Every public call, on inputs that no other row uses, beside what a user would write instead."""

from benchmarks.sweep import arrays, conversions, files, large_rows, single_calls, torch_arguments  # noqa: F401
