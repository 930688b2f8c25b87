"""Runs the `georeformer` command in the test process, so that torch is imported only once."""

import json
import sys
from unittest import mock

import torch

from georeformer_core.cli.main import main


def run_command(*arguments):
    """Return None if the command succeeds, and otherwise its error message or exit status."""
    thread_count = torch.get_num_threads()  # the train command changes it
    with mock.patch.object(sys, "argv", ["georeformer", *map(str, arguments)]):
        try:
            main()
        except SystemExit as system_exit:
            return system_exit.code or None
        finally:
            torch.set_num_threads(thread_count)
    raise AssertionError("the command did not exit")


def predict_records(output_path, *options, model="demo"):
    """Run `predict` with a `.jsonl` output, and return the JSON object of each frame."""
    assert run_command("predict", "--model", model, "--out", output_path, *options) is None
    return [json.loads(line) for line in output_path.read_text().splitlines()]
