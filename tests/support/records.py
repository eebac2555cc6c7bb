"""Synthetic records for tests of tables and reports."""

from datetime import UTC, datetime, timedelta
from itertools import count

from uda_bench import Record, table
from uda_bench.config.settings import Settings

SPECIAL_CHARACTERS = "=a_b & 5% | <script>"
SETTINGS = Settings(backbone="compact", augment="tfa", steps=2, batch_size=2, learning_rate=1)
record_numbers = count()


def create_record(method="se", pair="usps-mnist", seed=0, accuracy=90.0, **changes):
    number = next(record_numbers)
    dataset = {"name": "d", "fingerprint": "0" * 16, "caveat": None}
    checkpoints = [
        {
            "step": step,
            "train_seconds": 1,
            "images_forward": 2,
            "losses": {},
            "class_shares": [1],
            "accuracy": score,
        }
        | {"scores": {"last": step, "confidence": 1 / step}, "target_train_accuracy": None}
        for step, score in ((1, 50.0), (2, accuracy))
    ]
    fields = {"format": 2, "method": method, "pair": pair, "seed": seed, "accuracy": accuracy}
    fields |= {"protocol": "quick", "protocol_version": 1, "precision": "float32"}
    fields |= {"settings": SETTINGS, "options": {}, "overrides": {}, "variant": {}}
    fields |= {
        "status": "finished",
        "run_dir": f"results/runs/{number}",
        "checkpoints": checkpoints,
    }
    fields |= {"requested": datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=number)}
    fields |= {"source": dataset, "target": dataset, "classes": ["a"], "image_shape": (1, 1, 1)}
    return Record(
        **fields | {"versions": {f"method {method}": "1"}, "code": {}, "environment": {}} | changes
    )


def save_records(*records):
    for record in records:
        record.save()


def get_table_line(label, **keywords):
    lines = table(**keywords).splitlines()
    line = next(line for line in lines if line.startswith(f"{label}  "))
    return " ".join(line.replace("* ", "").split())
