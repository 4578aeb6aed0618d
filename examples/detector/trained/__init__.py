"""The committed detector. training.json has the command and the seed that made it."""

from pathlib import Path

FOLDER = Path(__file__).parent
MODEL_NAME = "street-detector"
