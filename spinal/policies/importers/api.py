"""Recognises a framework's files and turns them into a policy file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinal.common.errors import Refused
from spinal.common.files import read_bytes
from spinal.policies.export import export_policy
from spinal.policies.file import MAX_NETWORK_BYTES, SPEC_KEY, PolicyFile
from spinal.policies.foreign import read_config
from spinal.policies.importers import isaac_lab, mjlab, playground, rl_sar, unitree_rl_gym, unitree_rl_lab
from spinal.policies.importers.answers import Answers
from spinal.policies.importers.draft import Draft
from spinal.policies.importers.robot_model import RobotModel
from spinal.policies.importers.sources import config_beside, file_in
from spinal.policies.mjlab_metadata import as_config
from spinal.policies.networks.loading import is_torch_file
from spinal.policies.networks.onnx_file import metadata_of, parse_onnx
from spinal.policies.networks.ports import end_sizes

_CONFIG_READERS = (rl_sar, unitree_rl_lab, isaac_lab, unitree_rl_gym)


@dataclass(frozen=True)
class Imported:
    framework: str
    network: Path
    file: PolicyFile


def import_policy(
    source: Path | str,
    output: Path | str,
    *,
    normalizer: Any = None,
    activation: str | None = None,
    ignore_metadata: bool = False,
    **options: Any,
) -> Imported:
    """Write `output` from another framework's config, its folder, or an ONNX file.

    `options` are the fields of `Answers`; the other keywords are those of `export_policy`.
    """
    answers = Answers.given(options)
    source = file_in(Path(source))
    draft = _read(source, answers)
    answers.confirm("rate_hz", draft.values["rate_hz"], f"{source}")
    answers.refuse_unasked(source)
    if answers.joints:
        draft.note_unequal_sides()
    spec = draft.spec()
    if answers.model and draft.framework != playground.FRAMEWORK:
        RobotModel(answers.model).check_names(spec.joint_names())
    file = export_policy(
        draft.network,
        spec,
        output,
        normalizer=normalizer,
        activation=activation,
        ignore_metadata=ignore_metadata or draft.framework == mjlab.FRAMEWORK,
        normalizer_evidence=draft.normalizer_evidence,
    )
    return Imported(draft.framework, Path(str(draft.network)), file)


def _read(source: Path, answers: Answers) -> Draft:
    if source.suffix.lower() in (".onnx", ".pt", ".pth", ".zip", ".jit"):
        return _read_network(source, answers)
    config = read_config(source)
    if mjlab.is_env_config(config):
        raise Refused(
            f"{source}: is mjlab's; import the ONNX file that its training wrote, which has metadata"
        )
    for reader in _CONFIG_READERS:
        if reader.recognises(config):
            draft: Draft = reader.read(config, answers)
            return draft
    raise Refused(
        f"{source}: is not a whole config of Isaac Lab (env.yaml), unitree_rl_lab (deploy.yaml), rl_sar "
        "(config.yaml) or unitree_rl_gym. For a spec of your own, use `spinal export NETWORK --spec FILE`"
    )


def _read_network(source: Path, answers: Answers) -> Draft:
    content = read_bytes(source, MAX_NETWORK_BYTES)
    config = config_beside(source)
    only_a_network = Refused(
        f"{source}: is only a network; import {config or 'its config'} and pass this file as --network"
    )
    if is_torch_file(content):
        raise only_a_network
    model = parse_onnx(source, content)
    if SPEC_KEY in metadata_of(model):
        raise Refused(f"{source}: is a Spinal policy file already; see it with `spinal check`")
    metadata = as_config(source, metadata_of(model))
    if config and not (metadata or answers.preset):
        raise only_a_network
    return mjlab.read(metadata, answers, *end_sizes(model)) if metadata else playground.read(source, answers)
