"""The ``easyloader`` command."""

from easyloader.cli.commands import main

__all__ = ["main"]
