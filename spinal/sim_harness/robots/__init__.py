"""The bundled robots. Each has a folder with its model, `robot.yaml` and its policies."""

from pathlib import Path

FOLDER = Path(__file__).parent
