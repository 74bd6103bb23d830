"""Measuring how fast a file feeds training."""

from easyloader.bench.sweep import bench_h5

__all__ = ["bench_h5"]
