"""Grouping the records that may be compared."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from uda_bench.runs.record import Record


class Conditions(NamedTuple):
    """What the runs on a pair must share to be ranked together."""

    data: tuple[str, ...]
    settings: str
    versions: frozenset[tuple[str, str]]  # Of the components that all methods share.


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def get_conditions(record: Record) -> Conditions:
    versions = record.versions.items()
    return Conditions(
        (record.source.fingerprint, record.target.fingerprint, *record.classes),
        record.settings.model_dump_json(exclude={"select"}),
        frozenset(item for item in versions if not item[0].startswith(("method ", "validator "))),
    )


def group_trials(records: Iterable[Record]) -> list[list[Record]]:
    """Return the trials of each search, with only the latest record of a repeated trial."""

    def get_search_key(run: Record) -> object:
        request = run.label, run.pair, run.protocol, run.precision, run.settings.select
        return request, get_conditions(run)

    trials = sorted((run for run in records if run.is_trial), key=lambda run: run.requested)
    searches = group_by(trials, get_search_key).values()
    return [[*{run.trial: run for run in search}.values()] for search in searches]
