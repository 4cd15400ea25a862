"""A pytest plugin for `make aarch64`. It allows for what qemu-user lacks, and a real ARM kernel has."""

import pytest

from spinal.drivers.links.can import socket_batches
from spinal.drivers.links.unitree import cyclone

SO_TIMESTAMP = 29
SKIPPED = {
    "test_age_counts_from_arrival": "qemu has no SO_TIMESTAMPNS",
    "test_a_simulation_listens_on_loopback_alone_whatever_the_environment_says": (
        "qemu cannot read SO_BINDTODEVICE back"
    ),
}


def pytest_configure():
    # Its control message has the same layout, with microseconds in place of nanoseconds.
    socket_batches.SO_TIMESTAMPNS = SO_TIMESTAMP
    # The host's ldconfig does not know the emulated libraries, so this one is found by CYCLONEDDS_HOME.
    library = cyclone.find_library()
    cyclone.system_library = lambda: library


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := SKIPPED.get(item.name):
            item.add_marker(pytest.mark.skip(reason))
