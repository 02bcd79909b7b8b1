"""Docstring templates for parameters that several public functions share."""

from __future__ import annotations

import re
import textwrap
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from collections.abc import Callable

_Documented = TypeVar("_Documented")

_PLACEHOLDER_LINE = re.compile(r"^(?P<indent> *)\{(?P<name>[a-z_]\w*)\}$", re.MULTILINE)


def fill_docstring(**templates: str) -> Callable[[_Documented], _Documented]:
    r"""Return a decorator that inserts `templates` into the docstring of a function or class.

    A line that holds only ``{name}`` is replaced by ``templates[name]``, at that line's
    indentation; an unknown name raises :class:`KeyError`. All other braces are kept.

    Examples
    --------
    >>> @fill_docstring(rng="rng\n    Seed or generator.")
    ... def draw_sample(rng):
    ...     '''Return {"a": 1}.
    ...
    ...     {rng}'''
    >>> import inspect
    >>> inspect.getdoc(draw_sample).splitlines()
    ['Return {"a": 1}.', '', 'rng', '    Seed or generator.']
    """

    def render_template(match: re.Match[str]) -> str:
        template = textwrap.dedent(templates[match["name"]]).strip("\n")
        return textwrap.indent(template, match["indent"])

    def decorate_object(documented: _Documented) -> _Documented:
        if documented.__doc__:  # None under `python -OO`.
            documented.__doc__ = _PLACEHOLDER_LINE.sub(render_template, documented.__doc__)
        return documented

    return decorate_object
