"""`make golden`: record new versions' golden losses, then mark the current code as verified."""

import json

from tests.golden.cases import (
    CASES,
    GOLDEN_FILE,
    compute_source_digests,
    find_changed_values,
    load_golden_cases,
)
from uda_bench.runs.identity import VERIFIED_DIGESTS_FILE


def main():
    golden, lines, errors = load_golden_cases(), [], []
    for name, (versions, measure) in CASES.items():
        values, case = measure(), golden.get(name)
        if not case or case["versions"] != versions:
            rounded = {key: float(f"{value:.6g}") for key, value in values.items()}
            case = {"versions": versions, "values": rounded}
        elif changed := find_changed_values(name, values, case["values"]):
            errors.append(f"{name} changed without a new version: {', '.join(changed)}")
        lines.append(f"{json.dumps(name)}: {json.dumps(case)}")
    if errors:
        raise SystemExit("\n".join(errors))
    GOLDEN_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    digests = json.dumps(compute_source_digests(), indent=0, sort_keys=True)
    VERIFIED_DIGESTS_FILE.write_text(digests + "\n")


if __name__ == "__main__":
    main()
