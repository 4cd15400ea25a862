from pathlib import Path
from spinal.policies.networks.source import SourceNetwork
from spinal.policies.networks.onnx_file import read_onnx
from spinal.policies.spec import PolicySpec


def open_network(network: Path, spec: PolicySpec) -> SourceNetwork:
    if network.suffix == ".onnx":
        return SourceNetwork(str(network), read_onnx(network))
    import torch

    from spinal.policies.networks.torch_module import convert_module

    return convert_module(torch.jit.load(network, map_location="cpu"), str(network), spec)
