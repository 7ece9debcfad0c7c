"""A dataset's observations as a recording, which `pirun verify` reads. docs/serving.md describes the format."""

import json
import logging
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import __version__, _wire
from ..dataset import open_dataset
from ..errors import BadFileError, InputOutputError
from ..policy import inspect
from . import console
from .frames import Source
from .job import Job
from .keys import camera_notes, match_keys, parse_map
from .selection import choose_episodes, count_frames, every_nth_row, parse_episodes, sample

MAGIC = b"PIRUNREC"
VERSION = 1


def _entry(fields: Mapping[str, Any]) -> bytes:
    packed = _wire.pack(fields)
    return len(packed).to_bytes(4, "little") + packed


def _write(descriptor: int, data: bytes) -> None:
    try:
        console.write_all(descriptor, data)
    except OSError as problem:
        raise InputOutputError(
            f"cannot keep the observations in {tempfile.gettempdir()}: {problem.strerror}; set TMPDIR to another "
            "folder, or ask for fewer --observations"
        ) from None


def _describe_quietly(job: Job) -> dict[str, Any]:
    logging.disable()  # the program repeats it all as it loads the policy
    try:
        return inspect(job.model, **job.keywords())
    finally:
        logging.disable(logging.NOTSET)


def write_recording(job: Job, descriptor: int) -> None:
    spans = parse_episodes(job.flags.get("episodes", []))
    pairs = parse_map(job.flags.get("map", []))
    description = _describe_quietly(job)
    recipe = description["recipe"]
    no_reply = np.zeros((recipe["actions"]["horizon"], recipe["actions"]["width"]))  # verify reads only the requests

    with open_dataset(job.dataset) as dataset:
        keys = match_keys(dataset, description, pairs, needs_action=False)
        for note in camera_notes(keys):
            console.note(note)
        selection = sample(every_nth_row(choose_episodes(dataset, spans), 1), job.number("observations") or 1)
        planned = count_frames(selection)
        progress = console.Progress("Reading the dataset", planned)

        _write(descriptor, MAGIC)
        _write(descriptor, _entry({"version": VERSION, "pirun": __version__, "description": json.dumps(description)}))
        written = 0
        for frame in Source(dataset, keys, recipe, job.number("seed") or 0).frames(selection):
            request = _wire.pack(frame.observation)
            _write(descriptor, _entry({"time": 0.0, "client": 1, "request": request, "actions": no_reply}))
            written += 1
            progress.advance()
        console.clear_progress()

    if written == 0:
        raise BadFileError(f"{job.dataset}: each chosen frame has a NaN or an infinity in its state")
    if written < planned:
        console.warn(f"{planned - written} of the {planned} frames are left out, as their state is not finite")
