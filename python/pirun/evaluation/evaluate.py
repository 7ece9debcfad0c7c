"""`pirun eval`, from a job to its result."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from numpy.typing import NDArray

from ..dataset import open_dataset
from ..errors import BadFileError, NotFiniteError
from ..policy import Policy
from . import console
from .budget import Budget
from .doubts import Doubts
from .examples import Traces, WorstFrames
from .findings import Finding, percent
from .frames import Frame, Source
from .holding import Holding
from .job import Job
from .keys import camera_notes, match_keys, names_of, parse_map
from .mismatches import find_mismatches
from .probes import Probes, other_orders
from .provenance import training_notes
from .runner import Runner
from .scores import EpisodeScore, Sums
from .selection import Selection, Span, choose_episodes, count_frames, every_nth_row, parse_episodes, sample
from .survey import Survey, take_survey
from .variants import Variant, plan_variants
from .verdict import judge

Json = dict[str, Any]

LONG_SECONDS = 600


class Run:
    """What is measured of every variant."""

    def __init__(self, variant: Variant, policy: Policy, survey: Survey, frame: Frame) -> None:
        self.variant = variant
        self.description = policy.description
        self.errors = Sums(policy.horizon, survey.ranges)
        self.doubts = Doubts(policy.description)
        self.runner = Runner(policy)
        self.runner.warm_up(frame)

    def chunks(self, frames: Iterator[Frame], progress: console.Progress) -> Iterator[tuple[Frame, NDArray[Any]]]:
        for frame, reply, _ in self.runner.run((frame, frame.observation, None) for frame in frames):
            progress.advance()
            self.doubts.add(frame, reply)
            if reply is not None:
                self.errors.add(frame, frame.distance(reply["actions"], frame.recorded))
                yield frame, reply["actions"]

    def to_json(self) -> Json:
        return {
            "precision": self.description["precision"],
            "steps": self.variant.steps,
            "device": self.description["device"]["name"],
            "frames": self.errors.frames,
            **self.errors.overall(),
            "chunk_ms": round(1e3 * self.runner.chunk_seconds, 3),
        }


class Details:
    """What is measured of the first variant only."""

    def __init__(self, source: Source, survey: Survey, selection: Selection) -> None:
        self.ranges = survey.ranges
        self.holding = Holding(source, survey)
        self.still = Sums(source.recipe["actions"]["horizon"], survey.ranges)
        self.episodes: dict[int, EpisodeScore] = {}
        self.probes = Probes(source, selection, survey.ranges)
        self.worst = WorstFrames(source, survey.ranges)
        self.traces = Traces(selection, self.episodes)
        self.damaged_frames = 0
        self.frames_without_task = 0

    def add(self, frame: Frame, chunk: NDArray[Any]) -> None:
        errors = frame.distance(chunk, frame.recorded)
        index = frame.episode.index
        self.episodes.setdefault(index, EpisodeScore(index, frame.task)).add(errors, self.ranges)
        self.still.add(frame, frame.distance(self.holding.chunk(frame), frame.recorded))
        self.probes.offer(frame, chunk)
        self.worst.offer(frame, chunk, errors)
        self.traces.offer(frame, chunk)
        self.damaged_frames += not frame.is_scored.all()
        self.frames_without_task += not frame.task


# ---- Running ----


@contextmanager
def _start_run(job: Job, variant: Variant, survey: Survey, frame: Frame) -> Iterator[Run]:
    console.show_progress(f"Loading {variant.label}")
    with Policy(job.model, **variant.keywords) as policy:
        console.show_progress(f"Timing {variant.label}")
        yield Run(variant, policy, survey, frame)


def _first_frame(source: Source, selection: Selection) -> Frame:
    for frame in source.frames(selection):
        return frame
    raise BadFileError(f"{source.dataset.name}: each chosen frame has a NaN or an infinity in its state or its actions")


def _choose_frames(job: Job, source: Source, candidates: Selection, variants: Sequence[Variant], run: Run) -> Selection:
    start = time.monotonic()
    _first_frame(source, candidates)  # again, as the first time may have been a download
    budget = Budget(variants, len(other_orders(source)), run.runner.chunk_seconds, time.monotonic() - start)

    total = count_frames(candidates)
    is_left_to_us = job.text("frames") is None and job.text("every") is None
    count = min(total, budget.affordable_frames() if is_left_to_us else job.number("frames") or total)
    selection = sample(candidates, count)
    duration = console.duration_text(budget.seconds(count))
    if is_left_to_us and count < total:
        console.note(
            f"taking {count} of the {total} frames, from {console.counted(len(selection), 'episode')}, in about "
            f"{duration}. --frames {count} takes the same ones again, and --every 1 takes all"
        )
    elif budget.seconds(count) > LONG_SECONDS:
        console.note(f"{count} frames will take about {duration}; --frames N takes fewer")
    return selection


def _run_first(run: Run, source: Source, survey: Survey, selection: Selection) -> Details:
    details = Details(source, survey, selection)
    progress = console.Progress(run.variant.label, count_frames(selection) + details.probes.call_count)
    for frame, chunk in run.chunks(source.frames(selection), progress):
        details.add(frame, chunk)
    if run.errors.frames == 0:
        _first_frame(source, selection)  # which tells if the dataset is at fault
        raise NotFiniteError(
            "the network gave NaN or infinity for every frame; check the state's units and the checkpoint, or try "
            "--precision f32"
        )
    details.probes.run(run.runner, progress)
    return details


def _run_other(run: Run, source: Source, selection: Selection) -> None:
    progress = console.Progress(run.variant.label, count_frames(selection))
    for _ in run.chunks(source.frames(selection), progress):
        pass


# ---- Findings ----


def _check_data(run: Run, details: Details, selection: Selection) -> list[Finding]:
    left_out = count_frames(selection) - run.doubts.frames
    message = (
        f"The dataset has NaNs or infinities among its states or actions. They leave out "
        f"{console.counted(left_out, 'frame')}, and some rows of {details.damaged_frames} more. Repair or delete those "
        "episodes before you train on them."
    )
    return [Finding(code="damaged-data", message=message)] if left_out or details.damaged_frames else []


def _check_baseline(run: Run, details: Details) -> list[Finding]:
    share, still = run.errors.overall()["share"], details.still.overall()["share"]
    message = (
        f"The policy is no better than holding still: its error is {percent(share)} of the range, against "
        f"{percent(still)}. Check that the tasks, the cameras and the joints are those of its training, and that it "
        "trained for long enough."
    )
    return [Finding(code="no-better-than-still", message=message)] if share >= still else []


def _guard_findings(runs: Sequence[Run]) -> list[Finding]:
    """Of the other variants, only what is new."""
    findings = runs[0].doubts.findings()
    told = {finding["code"] for finding in findings}
    for run in runs[1:]:
        for finding in run.doubts.findings():
            if finding["code"] not in told:
                findings.append(Finding(code=finding["code"], message=f"In {run.variant.label}: {finding['message']}"))
    return findings


def _prompt_notes(job: Job, details: Details) -> list[str]:
    is_unused = "default-prompt" in job.settings and details.frames_without_task == 0
    return ["--default-prompt was not used, as each frame has its task in the dataset."] if is_unused else []


# ---- The result ----


def _joints(source: Source, run: Run, details: Details) -> list[Json]:
    names = source.recipe["actions"]["names"] or names_of(source.dataset, source.keys.action)
    errors, still, spread = run.errors.by_joint(), details.still.by_joint(), details.probes.seed_spread.by_joint()
    return [
        {
            "name": names[column] if column < len(names) else f"[{column}]",
            "range": length,
            "error": errors[column],
            "share": errors[column] / length,
            "hold_still": still[column],
            "hold_still_as": details.holding.kinds[column],
            "seed_spread": spread[column],
        }
        for column, length in enumerate(details.ranges.tolist())
    ]


def _seed_spread(probes: Probes) -> Json:
    return {**probes.seed_spread.overall(), "frames": probes.seed_spread.frames, "policy": probes.errors.overall()}


def _figures(source: Source, runs: Sequence[Run], details: Details) -> Json:
    errors = runs[0].errors
    rows = zip(errors.by_row(), details.still.by_row(), strict=True)
    return {
        "frames": errors.frames,
        **errors.overall(),
        "hold_still": details.still.overall(),
        "seed_spread": _seed_spread(details.probes),
        "joints": _joints(source, runs[0], details),
        "rows": [{"error": error, "share": share, "hold_still_share": still} for (error, share), (_, still) in rows],
        "episodes": [score.to_json() for score in details.episodes.values()],
        "runs": [run.to_json() for run in runs],
    }


def _inputs(job: Job, source: Source, spans: Sequence[Span] | None, selection: Selection) -> Json:
    dataset, keys = source.dataset, source.keys
    return {
        "model": job.model,
        "dataset": {"name": dataset.name, "version": dataset.version, "fps": dataset.fps},
        "keys": {"cameras": keys.cameras, "state": keys.state, "action": keys.action},
        "selection": {
            "episodes": ",".join(map(str, spans)) if spans else None,
            "every": job.number("every") or 1,
            "frames": count_frames(selection),
            "seed": source.seed,
        },
    }


def _tell(notes: list[str]) -> list[str]:
    for note in notes:
        console.note(note)
    return notes


def evaluate(job: Job, wants_examples: bool) -> tuple[Json, Json]:
    """Returns the result, and what a report adds to it."""
    job.check_order()
    spans = parse_episodes(job.flags.get("episodes", []))
    pairs = parse_map(job.flags.get("map", []))
    variants = plan_variants(job)
    description = variants[0].description

    with open_dataset(job.dataset) as dataset:
        source = Source(
            dataset, match_keys(dataset, description, pairs), description["recipe"], job.number("seed") or 0
        )
        notes = _tell(camera_notes(source.keys))
        episodes = choose_episodes(dataset, spans)
        candidates = every_nth_row(episodes, job.number("every") or 1)
        survey = take_survey(source, episodes)
        frame = _first_frame(source, candidates)

        with _start_run(job, variants[0], survey, frame) as first:
            selection = _choose_frames(job, source, candidates, variants, first)
            chosen = [episode for episode, _ in selection]
            has_own_statistics = "statistics" not in job.settings
            notes += _tell(training_notes(source, description["model"], chosen, has_own_statistics))
            details = _run_first(first, source, survey, selection)
        runs = [first]
        for variant in variants[1:]:
            with _start_run(job, variant, survey, frame) as run:
                _run_other(run, source, selection)
            runs.append(run)

        findings = [  # causes before their symptoms
            *find_mismatches(source, survey),
            *details.probes.findings(),
            *_check_data(first, details, selection),
            *_guard_findings(runs),
            *_check_baseline(first, details),
        ]
        notes += _tell(_prompt_notes(job, details))
        notes += _tell(first.doubts.notes())
        result = _inputs(job, source, spans, selection) | _figures(source, runs, details)
        result |= {"verdict": judge(result["runs"]), "findings": findings, "notes": notes}
        return result, {"traces": details.traces.to_json(), "worst": details.worst.to_json()} if wants_examples else {}
