"""Writes the tests' datasets in the format of the installed LeRobot: python demo/record_fixtures.py FOLDER"""

import argparse
from pathlib import Path
from typing import Any

from record_dataset import WRITES_V3, record

# So small that the data and the videos each go on to a second file, and after different episodes.
FILE_SIZES: dict[str, Any] = {"data_files_size_in_mb": 0.008, "video_files_size_in_mb": 0.03}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if WRITES_V3:
        record(folder / "v3.0-video", episodes=5, videos=True, **FILE_SIZES)
        record(folder / "v3.0-images", episodes=2, steps=12)
    else:
        record(folder / "v2.1-video", episodes=3, videos=True)
        record(folder / "v2.1-images", episodes=2, steps=12)


if __name__ == "__main__":
    main()
