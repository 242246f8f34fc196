"""Preparing an AnnData for the tools."""

from ._add_sample_data import add_sample_data

__all__ = ["add_sample_data"]
