from pathlib import Path

import numpy as np

from spinal.common.errors import Refused
from spinal.common.files import read_yaml, write_atomically
from spinal.common.schema import validated
from spinal.policies.file import PolicyFile, parse_policy, serialize_policy
from spinal.policies.networks.graph import wrap
from spinal.policies.networks.loading import open_network
from spinal.policies.networks.ports import find_ports, run_original
from spinal.policies.session import Network, first_mismatch
from spinal.policies.spec import PolicySpec


def export_policy(network: Path, spec_path: Path, output: Path) -> PolicyFile:
    spec = validated(PolicySpec, read_yaml(spec_path), spec_path)
    source = open_network(network, spec)
    ports = find_ports(source, spec)
    observations = np.random.default_rng(0).normal(size=(64, spec.observation_size())).astype(np.float32)
    expected = (
        source.reference(observations) if source.reference else run_original(source, ports, observations)
    )
    model = wrap(source, ports, spec.action_size(), None)
    file = parse_policy(output, serialize_policy(model, spec, observations, expected))
    sizes = spec.observation_size(), spec.action_size(), file.state_size, file.state_size
    exported = Network(file.content, output, *(np.zeros(size, np.float32) for size in sizes))
    if mismatch := first_mismatch(exported.run_sequence(observations), expected, 1e-4):
        raise Refused(f"{network}: the export differs from its source ({mismatch})")
    write_atomically(output, file.content)
    return file
