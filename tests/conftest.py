import os

import pytest

from tests.shared_files import SHARED

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def shared():
    """The folder of other projects' policies and vectors."""
    if not SHARED.is_dir():
        if os.environ.get("SPINAL_REQUIRE_SHARED"):
            pytest.fail(f"{SHARED} is missing")
        pytest.skip("needs ../shared")
    return SHARED
