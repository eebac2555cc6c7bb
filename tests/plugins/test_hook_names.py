"""A misspelled hook is an error, and a helper with a similar name is not."""

from functools import cached_property

import pytest
import torch

from uda_bench import Method, register_method
from uda_bench.plugins.hook_names import check_hook_names
from uda_bench.plugins.registry import METHODS
from uda_bench.utils.errors import UserError


@pytest.mark.parametrize("base", [Method, METHODS["dwt-mec-mt"].factory])
@pytest.mark.parametrize(
    ("name", "hook"),
    [
        ("normalization", "normalisation"),
        ("after_steps", "after_step"),
        ("on_after_step", "after_step"),
        ("afterStep", "after_step"),
        ("loss", "losses"),
        ("before_score", "before_scoring"),
        ("stage", "stages"),
        ("prediction", "predict"),
        ("use_target", "uses_target"),
        ("compare_views", "compares_views"),
        ("Option", "Options"),
    ],
)
def test_misspelled_hook_is_rejected(base, name, hook):
    with pytest.raises(UserError, match=f"Custom defines '{name}'.*Did you mean '{hook}'"):
        check_hook_names(type("Custom", (base,), {name: lambda self: None}), Method)


def test_misspelled_hook_in_mixin_fails_run_even_if_it_calls_super(run):
    class Mixin:
        def normalization(self):
            return super().normalization()

    register_method("custom")(type("Custom", (Mixin, METHODS["se"].factory), {}))
    assert "Did you mean 'normalisation'" in run("custom").error


class WithHelper(Method):
    def loss(self, batch): ...


@pytest.mark.parametrize(
    "caller",
    [
        lambda self, batch: self.loss(batch),
        lambda self: lambda batch: self.loss(batch),
        lambda self: getattr(self, "loss", None),
        torch.no_grad()(lambda self: self.loss),
        property(lambda self: self.loss),
        cached_property(lambda self: self.loss),
        staticmethod(lambda method: method.loss),
    ],
)
def test_helper_that_subclass_uses_is_accepted(caller):
    with pytest.raises(UserError):
        check_hook_names(WithHelper, Method)
    check_hook_names(type("Custom", (WithHelper,), {"caller": caller}), Method)


@pytest.mark.parametrize("name", ["_losses", "forward", "target_loss", "predict_proba_all", "step"])
def test_unused_member_with_private_or_distinct_name_is_accepted(name):
    assert check_hook_names(type("Custom", (Method,), {name: lambda self: None}), Method) is None
