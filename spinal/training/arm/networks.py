"""What was learned, as the network of a policy file."""

from pathlib import Path

import torch

from spinal.common.records import Floats
from spinal.policies.export import export_policy
from spinal.policies.file import PolicyFile
from spinal.training.arm.task import HOLD, MOVES, SPEC, TOLERANCE_M, TURN, angles_of


class TableLookup(torch.nn.Module):
    """The values of the nearest cell, whose sin and cos agree best with those observed."""

    def __init__(self, table: Floats) -> None:
        super().__init__()
        angles = torch.tensor([angles_of((cell, 0))[0] for cell in range(TURN)])
        self.directions = torch.stack([angles.sin(), angles.cos()])
        self.table = torch.tensor(table, dtype=torch.float32)

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        shoulder, elbow = ((observation[:, at : at + 2] @ self.directions).argmax(dim=1) for at in (0, 2))
        return self.table[shoulder * TURN + elbow]


class HoldOnArrival(torch.nn.Module):
    """An episode ends on arrival, so nothing was learned there. A real arm goes on, and must stay."""

    def __init__(self, values: torch.nn.Module) -> None:
        super().__init__()
        self.values, self.hold = values, torch.eye(len(MOVES))[HOLD]

    def forward(self, observation: torch.Tensor) -> torch.Tensor:
        arrived = observation[:, 4:].square().sum(dim=1, keepdim=True) < TOLERANCE_M**2
        return torch.where(arrived, self.hold, self.values(observation))


def export_values(values: torch.nn.Module, path: Path) -> PolicyFile:
    return export_policy(HoldOnArrival(values), SPEC, path)
