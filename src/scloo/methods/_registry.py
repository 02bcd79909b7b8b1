"""Resolution of the `methods` argument to uniquely named `Method` objects."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from scloo.methods._base import Method
from scloo.methods._consensus import Consensus
from scloo.methods._names import as_base_method


def as_method(method_spec: Any, argument: str = "methods") -> Method:
    """Convert a name (including `"consensus"`), a method, an estimator or a function to a `Method`."""
    return as_base_method(method_spec, argument, {"consensus": Consensus})


def resolve_methods(methods: Any) -> dict[str, Method]:
    """Return the methods by unique name, sorted so that results do not depend on the input order."""
    if isinstance(methods, Mapping):
        named_methods = [(str(name), as_method(method_spec)) for name, method_spec in methods.items()]
    else:
        groups: dict[str, list[Method]] = defaultdict(list)
        is_collection = isinstance(methods, Iterable) and not isinstance(methods, str)
        for method in map(as_method, methods if is_collection else [methods]):
            if method not in groups[method.name]:
                groups[method.name].append(method)
        named_methods = [(_make_unique_name(method, group), method) for group in groups.values() for method in group]
    if not named_methods:
        raise ValueError("`methods` is empty. Pass at least one method, or None for the defaults.")
    names = [name for name, _ in named_methods]
    if duplicate := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"`methods`: two methods have the name {duplicate!r}. Pass a dictionary: {{name: method}}.")
    return dict(sorted(named_methods, key=lambda entry: entry[0]))


def _make_unique_name(method: Method, group: list[Method]) -> str:
    """Append to `method.name` the parameters whose values differ within `group`, the methods of that name."""
    suffixes = (
        f"_{name}_{value}"
        for name, value in method.parameters.items()
        if value is not None and any(repr(other.parameters.get(name)) != repr(value) for other in group)
    )
    return method.name + re.sub(r"[^\w.-]+", "", "".join(suffixes))
