"""Policy files built from the corpus of other projects' policies."""

import json
from pathlib import Path

from spinal.policies.export import export_policy
from tests.shared_files import SHARED

CORPUS = SHARED / "corpus"
SPECS = Path(__file__).parent / "policies" / "specs"


def policy_path(case: str, folder: Path) -> Path:
    facts = json.loads((CORPUS / case / "case.json").read_text())
    output = folder / f"{case}.onnx"
    export_policy(CORPUS / case / facts["policy"], SPECS / f"{case}.yaml", output)
    return output
