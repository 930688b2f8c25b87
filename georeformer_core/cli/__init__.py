"""The arguments of the `georeformer` command, with one module for each subcommand.

A subcommand imports its implementation in its function body. That keeps `--help` fast, and
subcommands that run no network do not import torch.
"""
