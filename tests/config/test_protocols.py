from pathlib import Path

import pytest

from uda_bench import Protocol, UserError, register_protocol
from uda_bench.config.resolution import resolve_run_config
from uda_bench.plugins.registry import METHODS, PAIRS, PROTOCOLS
from uda_bench.training.optimization import compute_lr_multiplier

BASE = """version = 3
[settings]
backbone = "compact"
augment = "tf"
steps = 5
batch_size = 4
learning_rate = 0.01
"""


def resolve_config(method, pair, protocol, options=None, **settings):
    return resolve_run_config(method, pair, protocol, 0, "float32", options or {}, settings)


@pytest.mark.parametrize("protocol", PROTOCOLS.all())
def test_methods_share_all_but_selection_and_a_papers_augmentation(protocol):
    methods = [
        name
        for name, plugin in METHODS.all().items()
        if protocol != "features" or not plugin.factory.needs_pixels
    ]
    for pair in PAIRS.all():
        configs = [resolve_config(method, pair, protocol) for method in methods]
        assert (
            len(
                {
                    config.settings.model_dump_json(exclude={"select", "augment"})
                    for config in configs
                }
            )
            == 1
        )
        assert not any(config.overrides or config.variant for config in configs)


@pytest.mark.parametrize("protocol", PROTOCOLS.all())
def test_rules_name_only_registered_plugins(protocol):
    for rule in PROTOCOLS[protocol].factory().rules:
        assert set(rule.pairs) <= set(PAIRS.all())
        assert set(rule.methods) <= set(METHODS.all())


@pytest.mark.parametrize(
    ("pair", "images", "batch", "minimal_batch"),
    [
        ("usps-mnist", 60_000, 256, 256),
        ("mnist-usps", 60_000, 256, 256),
        ("svhn-mnist", 60_000, 256, 128),
        ("mnist-svhn", 73_257, 256, 128),
        ("cifar-stl", 45_000, 256, 128),
        ("stl-cifar", 45_000, 256, 128),
        ("syndigits-svhn", 73_257, 128, 128),
        ("synsigns-gtsrb", 39_209, 128, 64),
    ],
)
def test_french2018_runs_300_epochs(pair, images, batch, minimal_batch):
    for augment, size in (("tfa", batch), ("minimal", minimal_batch)):
        settings = resolve_config("se", pair, "french2018", augment=augment).settings
        assert (settings.batch_size, settings.steps) == (size, 300 * (images // size))


def test_french2018_carries_the_papers_options_and_selection():
    def resolve_se(pair, **options):
        return resolve_config("se", pair, "french2018", options)

    assert resolve_se("mnist-svhn").options["class_balance"] == 0.005
    assert resolve_se("svhn-mnist").options["class_balance"] == 0
    assert resolve_se("mnist-svhn", class_balance=0).label == "se (class_balance=0.0)"
    assert resolve_se("usps-mnist").settings.select == "confidence"
    assert resolve_se("usps-mnist", rampup=80).settings.select == "source-val"


def test_roy2019_has_the_papers_settings():
    settings = resolve_config("dwt", "usps-mnist", "roy2019").settings
    assert (settings.backbone, settings.augment, settings.steps) == ("dann", "none", 120 * 1394)
    steps = [50 * 1394 - 1, 50 * 1394, 80 * 1394 - 1, 80 * 1394]
    factors = [compute_lr_multiplier(settings, step, settings.steps) for step in steps]
    assert factors == pytest.approx([1, 0.1, 0.1, 0.01])
    assert resolve_config("dwt-mec", "cifar-stl", "roy2019").settings.backbone == "french"
    assert resolve_config("dwt-mec", "cifar-stl", "roy2019").settings.augment == "roy"


@pytest.mark.parametrize("protocol", ["french2018", "roy2019"])
def test_any_method_trains_under_a_papers_protocol(run, protocol):
    assert {run(method, protocol=protocol, steps=2).status for method in ("se", "dwt")} == {
        "finished"
    }


def test_a_protocol_with_a_bom_and_crlf_is_read(run):
    Path("mine.toml").write_text(BASE, encoding="utf-8-sig", newline="\r\n")
    register_protocol("mine")(lambda: Protocol.read("mine.toml"))
    record = run(protocol="mine", steps=None)
    assert (record.protocol_version, record.selected_step) == (3, 5)


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        ('[[rules]]\nmethods = ["se"]\nsettings = { steps = 9 }', "same for every method"),
        ("lr = 0.1", "settings.lr"),
        ("steps = ", "line 8"),
        ("[[rules]]\nsettings = { stpes = 9 }", "stpes"),
    ],
)
def test_a_faulty_protocol_is_explained(addition, message):
    Path("mine.toml").write_text(BASE + addition + "\n")
    with pytest.raises(UserError, match=message):
        Protocol.read("mine.toml")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('pairs = ["USPS-MNIST"]', "Did you mean usps-mnist"),
        ('methods = ["dwt_mec"]', "Did you mean dwt-mec"),
        ("settings = { lr = 0.1 }", "lr: There is no such key"),
    ],
)
def test_a_misspelling_in_a_rule_is_named(tmp_path, rule, message):
    (tmp_path / "mine.toml").write_text(f"{BASE}[[rules]]\n{rule}")
    register_protocol("mine")(lambda: Protocol.read("mine.toml"))
    with pytest.raises(UserError, match=message):
        resolve_config("se", "usps-mnist", "mine")
