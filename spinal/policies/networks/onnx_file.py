"""Reads an ONNX file, with any weights that lie beside it."""

from pathlib import Path

import onnx
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from spinal.common.errors import Refused
from spinal.common.files import read_bytes
from spinal.policies.file import MAX_NETWORK_BYTES, parse_onnx, tensors_of
from spinal.policies.guards import refusing


def read_onnx(path: Path) -> onnx.ModelProto:
    model = parse_onnx(path, read_bytes(path, MAX_NETWORK_BYTES))
    loaded = 0
    for tensor in filter(uses_external_data, tensors_of(model)):
        with refusing(path, "cannot read the weights that it keeps in another file; put that file beside it"):
            place = ExternalDataInfo(tensor)
            loaded += place.length or (path.parent / place.location).stat().st_size
            if loaded > MAX_NETWORK_BYTES:
                raise Refused(f"{path}: its weights are above the limit of {MAX_NETWORK_BYTES:,} bytes")
            load_external_data_for_tensor(tensor, str(path.parent))
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
    return model
