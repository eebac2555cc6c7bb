"""Each contract check detects the fault that it is for."""

import pytest
from torch.nn.functional import cross_entropy

from uda_bench import Domain, Method, register_method
from uda_bench.testing.contract import check_method


class ValidMethod(Method):
    def losses(self, batch):
        source = self.network(batch.source(), Domain.SOURCE).logits
        target = self.network(batch.target(), Domain.TARGET).logits
        return {
            "source": cross_entropy(source, batch.labels),
            "target": self.compute_target_loss(target),
        }

    def compute_target_loss(self, logits):
        return logits.log_softmax(1).mean()


class ComparesWithItself(ValidMethod):
    def compute_target_loss(self, logits):
        return (logits - logits.detach()).square().mean()


class CountsInPython(ValidMethod):
    call_count = 0

    def compute_target_loss(self, logits):
        self.call_count += 1
        return self.call_count * super().compute_target_loss(logits)


class TakesLogOfZero(ValidMethod):
    def compute_target_loss(self, logits):
        return logits.softmax(1).log().mean()


class PredictsWithBatchStatistics(ValidMethod):
    def predict(self, images, domain):
        return super().predict(images - images.mean(0), domain)


@pytest.mark.parametrize(
    ("method_class", "expected_failure"),
    [
        (ComparesWithItself, "uses the target as declared"),
        (CountsInPython, "resumes exactly"),
        (TakesLogOfZero, "handles extreme logits"),
        (PredictsWithBatchStatistics, "predicts each image alone"),
    ],
)
def test_contract_detects_faulty_method(method_class, expected_failure, monkeypatch):
    monkeypatch.setattr("uda_bench.testing.contract.LONG_RUN_STEPS", 20)
    monkeypatch.setattr("uda_bench.testing.contract.SHORT_RUN_STEPS", 3)
    register_method("faulty")(method_class)
    assert [name for name, message in check_method("faulty") if message] == [expected_failure]
