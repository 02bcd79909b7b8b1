"""Logging, warnings and error message formatting."""

from __future__ import annotations

import difflib
import inspect
import logging
import sys
import warnings
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

logger = logging.getLogger("scloo")
_MAX_LISTED_CHOICES = 30
# Levels of `scanpy.settings.verbosity`.
_VERBOSITY_ERROR = 0
_VERBOSITY_INFO = 2
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def emit_warning(message: str) -> None:
    """Emit a `UserWarning` attributed to the first stack frame outside this package."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE_DIRECTORY):
        level += 1
        frame = frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def format_choice_error(argument: str, value: object, choices: Iterable[object], description: str = "known") -> str:
    """Format the error for a `value` of `argument` that is not in `choices`, suggesting the closest match."""
    names = {str(name).lower(): str(name) for name in choices if name is not None}
    nearest = difflib.get_close_matches(str(value).lower(), names, n=1)
    hint = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    listed = ", ".join(list(names.values())[:_MAX_LISTED_CHOICES]) or "nothing"
    return f"`{argument}`: {value!r} is not {description}.{hint} Choose from: {listed}."


def print_report(text: str) -> None:
    """Print `text`, unless Scanpy's verbosity is "error"."""
    if _get_verbosity() > _VERBOSITY_ERROR:
        print(text)


def log_info(message: str) -> bool:
    """Log `message` to the scloo and Scanpy loggers, and return whether either displays it."""
    logger.info(message)
    import_module("scanpy.logging").info(message)
    return logger.isEnabledFor(logging.INFO) or _get_verbosity() >= _VERBOSITY_INFO


def _get_verbosity() -> int:
    # Imported lazily, because worker processes load this module and do not need Scanpy.
    return int(import_module("scanpy").settings.verbosity)


class RunLog:
    """Messages of a run, which are logged, stored with the result, and printed if progress is shown."""

    def __init__(self, *, show_progress: bool = False) -> None:
        self.messages: list[str] = []
        self.show_progress = show_progress and _get_verbosity() > _VERBOSITY_ERROR

    def __call__(self, message: str) -> None:
        self.messages.append(message)
        if not log_info(message) and self.show_progress:
            print(message, file=sys.stderr)

    def warn(self, message: str) -> None:
        self.messages.append(message)
        emit_warning(message)
