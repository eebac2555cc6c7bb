import pytest

from uda_bench import keep_freed_memory


@pytest.fixture(scope="session", autouse=True)
def allocator_settings():
    """Exclude page faults from layer timings. Step benchmarks configure their own processes."""
    keep_freed_memory()
