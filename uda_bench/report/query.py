"""The filters and options of a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from uda_bench.config.rules import ORACLE
from uda_bench.runs.record import Record
from uda_bench.utils.errors import UserError, create_unknown_name_error

SORTS = "given", "accuracy", "name"


@dataclass(frozen=True)
class TableQuery:
    select: str | None = None  # Overrides each run's own rule.
    published: bool = False
    against: str | None = None
    rank_by: str | None = None
    sort: str = "given"
    all_versions: bool = False
    # Each keeps only those that it names, and the first two also give the order.
    methods: Sequence[str] = ()
    pairs: Sequence[str] = ()
    protocols: Sequence[str] = ()
    augmentations: Sequence[str] = ()

    def validate(self, records: Sequence[Record]) -> None:
        rules = {
            name
            for run in records
            for checkpoint in run.checkpoints[-1:]
            for name in checkpoint.scores
        }
        rows = {name for run in records for name in (run.method, run.label)}
        for rule in filter(None, [self.select, self.rank_by]):
            if rule not in rules | {ORACLE}:
                hint = str(
                    create_unknown_name_error("rule", rule, sorted(rules | {ORACLE}))
                ).partition(". ")[2]
                raise UserError(f"No run here has been scored by {rule!r}. {hint}")
        _validate_names("order", [self.sort], SORTS)
        _validate_names("method among the runs", self.methods, rows)
        _validate_names("row", [self.against], {run.label for run in records})
        _validate_names("pair among the runs", self.pairs, {run.pair for run in records})
        _validate_names(
            "protocol among the runs", self.protocols, {run.protocol for run in records}
        )
        augmentations = {run.settings.augment for run in records}
        _validate_names("augmentation among the runs", self.augmentations, augmentations)

    def matches_record(self, record: Record) -> bool:
        """Apply every filter but `methods`, since a hidden row may still be the baseline."""
        return (
            (not self.pairs or record.pair in self.pairs)
            and (not self.protocols or record.protocol in self.protocols)
            and (not self.augmentations or record.settings.augment in self.augmentations)
        )


def _validate_names(kind: str, names: Sequence[str | None], known: Collection[str]) -> None:
    for name in names:
        if name and name not in known:
            raise create_unknown_name_error(kind, name, sorted(known))
