"""Carries out a job of the program's, and ends as the program would."""

import importlib
import json
import os
import signal
import sys
from collections.abc import Sequence

from ..errors import ArgumentError, Error, InputOutputError, UnsupportedError
from . import console
from .job import Job

EXIT_FAILED = 1
EXIT_USAGE = 2
EXTRA = {"pyarrow": "pyarrow", "av": "PyAV", "PIL": "Pillow"}


def _check_extra() -> None:
    for module, name in EXTRA.items():
        try:
            importlib.import_module(module)
        except ImportError as problem:
            raise UnsupportedError(
                f"reading a dataset needs the extra pirun[eval], but {sys.executable} cannot import {name} "
                f"({problem}); install pirun's wheel or source again with that extra, as in `pip install '.[eval]'`"
            ) from None


def _print_results(text: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # not earlier, when a download's socket could raise it
    console.clear_progress()
    try:
        console.write_all(1, text)
    except OSError as problem:
        raise InputOutputError(f"cannot write to standard output: {problem.strerror}") from None


def _run_eval(job: Job) -> None:
    from .evaluate import evaluate
    from .report import Report
    from .summary import summarize

    path = job.text("report")
    report = Report(path) if path else None
    result, examples = evaluate(job, wants_examples=report is not None)
    try:
        if report:
            report.write(result | examples)
    finally:  # minutes of work are not lost to a full disk
        is_json = job.text("json") == "true"
        _print_results(json.dumps(result, indent=2, allow_nan=False) + "\n" if is_json else summarize(result))


def _run_verify(job: Job) -> None:
    from .recording import write_recording

    write_recording(job, 1)


def main(words: Sequence[str]) -> int:
    """Returns the exit status."""
    job = Job.from_words(words)
    console.show_log()
    try:
        _check_extra()
        {"eval": _run_eval, "verify": _run_verify}[job.command](job)
    except ArgumentError as problem:
        console.error(str(problem))
        console.say(f"See `pirun {job.command} --help`.")
        return EXIT_USAGE
    except (Error, OSError) as problem:
        console.error(str(problem))
        return EXIT_FAILED
    except MemoryError:
        console.error("out of memory")
        return EXIT_FAILED
    except Exception as problem:
        if os.environ.get("PYTHONDEVMODE"):
            raise
        console.error(f"a fault in pirun: {problem!r}; PYTHONDEVMODE=1 shows where")
        return EXIT_FAILED
    return 0
