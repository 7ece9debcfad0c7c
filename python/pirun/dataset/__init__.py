"""Reads LeRobot datasets without PyTorch. It needs the extra `pirun[eval]`.

with open_dataset("owner/name") as dataset:
    data = dataset.read_episode(dataset.episodes[0], ["observation.state", "action"])
    picture = data.picture(dataset.cameras[0], 0)
"""

from ._dataset import Dataset, EpisodeData, open_dataset
from ._episodes import Episode
from ._info import Feature

__all__ = ["Dataset", "Episode", "EpisodeData", "Feature", "open_dataset"]
