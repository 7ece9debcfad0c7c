"""lerobot-train, with its own flags, for a policy of the demo's sizes.

Start it in demo/checkpoint: that checkpoint names its tokenizer by a path that LeRobot takes from the current folder.
"""

from pathlib import Path

from lerobot.scripts import lerobot_train
from small_pi05 import small_sizes

if __name__ == "__main__":
    with small_sizes(Path(__file__).resolve().parent / "checkpoint"):
        lerobot_train.main()
