"""The arguments of `georeformer evaluate`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from georeformer_core.cli.options import AsJson, Data, Frames, Segment, Split


def evaluate(
    data: Data,
    split: Split,
    predictions: Annotated[
        Path, Option(metavar="FILE", help="The prediction file to score, in .pkl or .jsonl format.")
    ],
    segment: Segment = None,
    frames: Frames = None,
    as_json: AsJson = False,
) -> None:
    """Score a prediction file against a data set's labels.

    The metrics are OpenLane-V2's mAP, AP_ls, AP_ped and TOP_lsls, in percent.
    """
    from georeformer_core.data.openlane import DataSet
    from georeformer_core.evaluation.report import evaluate_file

    dataset = DataSet(data, split, segment, frames=frames)
    report = evaluate_file(dataset, predictions, whole_split=segment is None and frames is None)
    print(json.dumps(report.to_dict()) if as_json else report)
