"""Records as a pandas DataFrame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from uda_bench.config.run_config import format_assignments
from uda_bench.runs.record import Record

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = [
    "method",
    "variant",
    "pair",
    "protocol",
    "overrides",
    "seed",
    "status",
    "accuracy",
    "selected_step",
    "train_seconds",
    "images_forward",
    "backbone",
    "augment",
    "steps",
    "batch_size",
    "select",
    "precision",
    "official_data",
    "error",
    "weights_sha256",
    "run_dir",
    "trial",
    "is_trial",
    "options",
    "version",
    "versions",
]


def to_dataframe(records: Sequence[Record]) -> DataFrame:
    from pandas import DataFrame

    rows = [
        vars(record)
        | vars(record.settings)
        | {
            "variant": format_assignments(record.variant),
            "overrides": format_assignments(record.overrides),
            "official_data": not record.caveats and not record.own,
            "is_trial": record.is_trial,
            "version": record.method_version,
        }
        for record in records
    ]
    return DataFrame(rows, columns=_COLUMNS).astype({"accuracy": float})
