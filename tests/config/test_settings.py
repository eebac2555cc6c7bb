"""Overriding and sweeping settings, from the command line, Python and a sweep file."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uda_bench
from tests.support.images import write_class_directories
from uda_bench import Dataset, Pair, Split, UserError, api
from uda_bench.cli.assignments import parse_settings
from uda_bench.config.settings import Settings, parse_image_size

RUN = "run --method se --pair fonts-optdigits --steps 2 --batch-size 4 --json"


def resolve_configs(*arguments, **keywords):
    defaults = {} if arguments else {"methods": "se", "pairs": "fonts-optdigits", "seeds": 1}
    return api.create_sweep_runner(*arguments, **defaults | keywords).configs


def test_the_command_line_and_python_override_a_setting_alike(cli):
    status, output, _ = cli(f"{RUN} --setting learning_rate=1e-3 --setting drops=[0.5,0.8]")
    stored = json.loads(output)
    assert (status, stored["settings"]["learning_rate"]) == (0, 0.001)
    assert stored["overrides"].items() >= {"learning_rate": 0.001, "drops": [0.5, 0.8]}.items()
    settings, short_run = (
        {"learning_rate": 0.001, "drops": (0.5, 0.8)},
        {"steps": 2, "batch_size": 4},
    )
    for keywords in (settings, {"settings": settings}):
        record = uda_bench.run("se", "fonts-optdigits", **short_run, **keywords)
        assert record.run_dir == stored["run_dir"]
    assert json.loads(cli(RUN)[1])["weights_sha256"] != stored["weights_sha256"]


def test_every_setting_can_be_given_and_the_protocols_value_is_no_override():
    [default] = resolve_configs()
    assert resolve_configs(settings=default.settings.model_dump()) == [default]
    texts = [
        f"{name}={value}" for name, value in default.settings if isinstance(value, int | float)
    ]
    assert resolve_configs(settings=parse_settings(texts)) == [default]
    assert default.settings.model_dump().keys() == Settings.model_fields.keys()


def test_a_swept_setting_gets_a_section_for_each_value(cli):
    line = "compare --methods se --pairs fonts-optdigits --steps 2 --batch-size 4 --seeds 1"
    output = cli(f"{line} --setting learning-rate=0.001,0.01,1e-2 --format json")[1]
    sections = [entry["section"] for entry in json.loads(output)]
    assert ["learning_rate=0.001" in section for section in sections] == [True, False]
    assert "learning_rate=0.01" in sections[1]


def test_any_iterable_sweeps_a_setting_and_descriptions_tell_the_runs_apart():
    configs = resolve_configs(learning_rate=np.logspace(-3, -2, 2), checkpoints=range(1, 3))
    assert len({config.description for config in configs}) == 4
    assert configs[0].description.endswith("(checkpoints=1, learning_rate=0.001)")


def test_a_row_overrides_the_files_settings_and_a_keyword_overrides_both():
    Path("sweep.toml").write_text("""
        pairs = "fonts-optdigits"
        seeds = 1
        learning_rate = [0.1, 0.2]
        settings.drops = [0.5, 0.8]
        rows = [{ methods = "se" }, { methods = "dwt", learning_rate = 0.3, drops = [[], [0.5]] }]
    """)

    def list_runs(**keywords):
        configs = resolve_configs("sweep.toml", **keywords)
        return [(run.method, run.settings.learning_rate, run.settings.drops) for run in configs]

    assert list_runs() == [
        *[("se", rate, (0.5, 0.8)) for rate in (0.1, 0.2)],
        *[("dwt", 0.3, drops) for drops in ((), (0.5,))],
    ]
    assert list_runs(learning_rate=1, drops=[]) == [("se", 1, ()), ("dwt", 1, ())]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--setting lerning_rate=1", "Did you mean learning_rate"),
        ("--setting learning_rate=-1", "greater than 0"),
        ("--setting learning_rate=0,001", "greater than 0"),
        ("--setting learning_rate=0.1,0.2", "use compare"),
        ("--setting learning_rate", "KEY=VALUE"),
        ("--setting momentum=0 --setting momentum=0.5", "twice"),
        ("--setting steps=3", "twice"),
        ("--setting drops=[0.5", "not valid JSON"),
        ("--setting margin=16", "leaves nothing"),
        ("--image-size 3x16", "WIDTHxHEIGHT"),
    ],
)
def test_an_invalid_setting_is_named(cli, arguments, message):
    status, _, errors = cli(f"{RUN} {arguments}")
    assert status == 2
    assert message in errors


@pytest.mark.parametrize("key", ["steps", "learning_rate", "seeds", "trials", "options.se.weight"])
def test_a_boolean_is_not_a_number(key):
    Path("sweep.toml").write_text(f'methods = "se"\npairs = "fonts-optdigits"\n{key} = true')
    with pytest.raises(UserError, match=key.rpartition(".")[2]):
        resolve_configs("sweep.toml")


@given(st.lists(st.lists(st.floats(0, 1), max_size=3), min_size=1, max_size=3))
def test_a_sweep_of_lists_is_parsed_back(values):
    text = ", ".join(map(json.dumps, values))
    assert parse_settings([f"drops={text}"]) == {"drops": values}


@given(st.integers(4, 1024), st.integers(4, 1024))
def test_an_image_size_is_width_by_height(width, height):
    assert parse_image_size(f"{width}x{height}") == (height, width)


def test_repeated_sources_and_a_python_list_are_pooled_alike(cli):
    for seed, name in enumerate(["drawings", "renders", "target"]):
        write_class_directories(name, seed=seed)
    line = "run --method dwt --steps 2 --batch-size 4 --target target --json --source drawings"
    single, pooled = (json.loads(cli(line + extra)[1]) for extra in ("", " --source renders"))
    assert pooled["source"]["train_images"] == 2 * single["source"]["train_images"]
    sources = ["drawings", Path("renders")]
    record = uda_bench.run("dwt", source=sources, target="target", steps=2, batch_size=4)
    assert record.run_dir == pooled["run_dir"]


def test_a_plugin_pair_of_photos_gets_the_protocols_settings_for_photos():
    images = np.random.default_rng(0).integers(256, size=(6, 70, 90, 3), dtype=np.uint8)
    dataset = Dataset("photos", "ab", Split(images, np.arange(6) % 2))
    uda_bench.register_pair("mine")(lambda store: Pair(dataset, dataset, photos=True))
    runner = api.create_sweep_runner(methods="se", pairs="mine,office31-dslr-webcam", seeds=1)
    plugin_config, builtin_config = runner.configs
    assert plugin_config.settings == builtin_config.settings
    assert runner.pairs[plugin_config].image_shape == (3, 128, 128)
