"""Converting what earlier releases stored to the current format, on load."""

from collections.abc import Mapping, Sequence
from typing import Any

# Format 1 identified a plugin by a digest of its source text. These are the digests of the built-in
# plugins in release 0.3.0, whose algorithms are version 1.
_VERSION_1_DIGESTS = {
    "method ada": "f0e7d870e24e4c7c",
    "method adabn": "d45a3988d628253d",
    "method adda": "352a0d3e688ce6c9",
    "method att": "4a31405cae6fbf46",
    "method autodial": "b6eafd8aff8bdcc2",
    "method consensus-teacher": "6daf203f92ba367e",
    "method dann": "b20c272641eeca14",
    "method cdan": "b20c272641eeca14",
    "method coral": "0396aace70e33fa0",
    "method dan": "0396aace70e33fa0",
    "method drcn": "afe03a1cb904f042",
    "method dwt": "d4fb1e3e67d34703",
    "method dwt-mec": "d4fb1e3e67d34703",
    "method dwt-mec-mt": "d4fb1e3e67d34703",
    "method entropy": "7d267624a315d5c7",
    "method fixmatch": "da257b0fea550fd7",
    "method adamatch": "da257b0fea550fd7",
    "method g2a": "f50fef4fcebced3c",
    "method mcc": "708321062b1f502e",
    "method mcd": "6bd9ff410316d76d",
    "method sbada-gan": "ab141f59722b49e1",
    "method se": "eb02c37523fbe0fd",
    "method shot": "2be69365fd9e69de",
    "method source-only": "6e83da7c202a7198",
    "method target-only": "6e83da7c202a7198",
    "method pi-model": "58ac4562a8606419",
    "method temporal-ensembling": "58ac4562a8606419",
    "method vada": "da418149e41735bf",
    "method dirt-t": "da418149e41735bf",
    "backbone compact": "835c365356074fd4",
    "backbone dann": "d9e03bdda5030b5d",
    "backbone deep": "4b73e22d6a22eed1",
    "backbone french": "ec964226ab38b514",
    "backbone timm:NAME": "cc5b048de4a79752",
}


def migrate_record(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a stored record in the current format."""
    if fields.get("format") != 1:
        return fields
    settings = fields["settings"]
    versions = {
        f"augmentation {settings['augment']}": "1",
        f"optimizer {settings['optimiser']}": "1",
        f"schedule {settings['schedule']}": "1",
        **({} if fields.get("own") else {f"pair {fields['pair']}": "1"}),
    }
    for component, digest in fields["code"].items():
        family, colon, _ = component.partition(":")
        if component == "training" or component.startswith("weights "):
            versions[component] = digest
        else:
            is_released = digest == _VERSION_1_DIGESTS.get(family + ":NAME" * bool(colon))
            versions[component] = "1" if is_released else f"1+{digest}"
    return fields | {"format": 2, "versions": versions}


def migrate_plugin_versions(runs: Sequence[tuple[dict[str, str], Mapping[str, str]]]) -> None:
    """Update, in place, the first dict of each run's (`versions`, `code`).

    A migrated version of a user's plugin ends in the digest of its text, and a current one in the
    digest of its syntax tree. Where a current run has the same text, its version replaces that.
    """
    current = {
        (component, f"1+{code[component]}"): version
        for versions, code in runs
        for component, version in versions.items()
        if component in code and "+" in version and version != f"1+{code[component]}"
    }
    for versions, _ in runs if current else ():
        versions |= {key[0]: current[key] for key in versions.items() & current.keys()}
