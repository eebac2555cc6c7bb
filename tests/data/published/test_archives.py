import gzip
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.published_files import create_tar
from uda_bench.data.archives import CORRUPT_ARCHIVE_ERRORS, check_intact, read_members

MEMBERS = {f"{index}.bin": bytes([index + 1]) * 700 for index in range(3)}
MEMBER_SIZE = 512 + 1024  # The header, and the padded content.


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
@given(size=st.integers(0, 3 * MEMBER_SIZE + 511))
@example(size=MEMBER_SIZE)
@example(size=MEMBER_SIZE + 100)
def test_a_truncated_tar_archive_is_rejected(name, size):
    content = create_tar(MEMBERS, "w")
    compress = gzip.compress if name.endswith(".gz") else bytes
    Path(name).write_bytes(compress(content))
    assert read_members(Path(name), ".*") == MEMBERS
    Path(name).write_bytes(compress(content[:size]))
    with pytest.raises(CORRUPT_ARCHIVE_ERRORS):
        check_intact(Path(name))
