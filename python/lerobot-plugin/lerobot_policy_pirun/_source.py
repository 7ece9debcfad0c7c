"""Opens or describes the policy behind `--policy.model` or `--policy.server`."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pirun

# How pirun's messages name a setting: `name` or `name=value`. Words in double quotes are the user's own.
_QUOTED_OR_SETTING = re.compile(r'"[^"]*"|(?<![^ (])`([a-z_]+)(?:=([^` ]+))?`')


def _with_hint(message: str) -> str:
    """Adds how LeRobot's command line takes the setting that the message names, if it names one."""
    named = [(name, value) for name, value in _QUOTED_OR_SETTING.findall(message) if name]
    if not named:
        return message
    # One that comes with a value is the cure.
    name, value = next((pair for pair in named if pair[1]), named[-1])
    return f"{message} (give a setting as --policy.settings='{{{name}: {value or 'VALUE'}}}')"


def _log_with_hint(record: logging.LogRecord) -> bool:
    record.msg = _with_hint(record.getMessage())
    record.args = ()
    return True


@contextmanager
def _giving_hints() -> Iterator[None]:
    """For the errors of a block, and for pirun's log from then on."""
    logging.getLogger("pirun").addFilter(_log_with_hint)
    try:
        yield
    except pirun.Error as problem:
        problem.args = (_with_hint(str(problem)),)
        raise


class _PolicyWithHints(pirun.Policy):
    def infer(self, *arguments: Any, **keywords: Any) -> dict[str, Any]:
        with _giving_hints():
            return super().infer(*arguments, **keywords)

    def infer_batch(self, *arguments: Any, **keywords: Any) -> list[dict[str, Any] | pirun.Error]:
        results = super().infer_batch(*arguments, **keywords)
        for result in results:
            if isinstance(result, pirun.Error):
                result.args = (_with_hint(str(result)),)
        return results


def _loading_keywords(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns `--policy.settings` into keywords of `pirun.Policy`. A list stands for a flag that is repeated."""
    keywords: dict[str, Any] = {}
    for name, value in settings.items():
        values = value if isinstance(value, list) else [value]
        keywords[name] = [str(item) for item in values if item is not None]

    options: dict[str, list[str]] = {}
    for pair in keywords.pop("option", []):
        name, equals, value = pair.partition("=")
        if not equals:
            raise ValueError(f"`option` in --policy.settings takes NAME=VALUE, not {pair!r}")
        options.setdefault(name, []).append(value)
    if "options" in keywords:
        raise ValueError("--policy.settings has no `options`; write {option: [NAME=VALUE, ...]}")
    return keywords | {"options": options}


def open_model(model: str, settings: Mapping[str, Any]) -> pirun.Policy:
    with _giving_hints():
        return _PolicyWithHints(model, **_loading_keywords(settings))


def describe_model(model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Reads no large weights. It holds back its warnings, because loading the model repeats them."""

    def is_not_warning(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    logger = logging.getLogger("pirun")
    logger.addFilter(is_not_warning)
    try:
        with _giving_hints():
            return pirun.inspect(model, **_loading_keywords(settings))
    finally:
        logger.removeFilter(is_not_warning)


def open_server(url: str) -> Any:
    from pirun.remote import RemotePolicy  # only this needs pirun's extra `remote`

    return RemotePolicy(url)


def describe_server(url: str) -> dict[str, Any]:
    with open_server(url) as server:
        return dict(server.description)
