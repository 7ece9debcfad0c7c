"""Opens or describes the policy behind `--policy.model` or `--policy.server`."""

import logging
from collections.abc import Mapping
from typing import Any

import pirun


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
    return pirun.Policy(model, **_loading_keywords(settings))


def describe_model(model: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Reads no large weights. It holds back its warnings, because loading the model repeats them."""

    def is_not_warning(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    logger = logging.getLogger("pirun")
    logger.addFilter(is_not_warning)
    try:
        return pirun.inspect(model, **_loading_keywords(settings))
    finally:
        logger.removeFilter(is_not_warning)


def open_server(url: str) -> Any:
    from pirun.remote import RemotePolicy  # only this needs pirun's extra `remote`

    return RemotePolicy(url)


def describe_server(url: str) -> dict[str, Any]:
    with open_server(url) as server:
        return dict(server.description)
