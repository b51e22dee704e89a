"""Users' names and options, checked with errors that say what is valid."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

Part = TypeVar("Part")


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    """Raise a `ValueError` that names the argument, its value and the valid choices."""
    if not (isinstance(value, str) and value in choices):
        valid = ", ".join(map(repr, choices)) or "none"
        raise ValueError(f"Unknown {argument} {value!r}. Valid choices: {valid}.")


def check_options(name: str, options: Iterable[str], valid: Collection[str]) -> None:
    """Raise a `ValueError` for the first of `options` that the part called `name` lacks."""
    for option in options:
        check_choice(f"{name!r} option", option, valid)


def check_positive(argument: str, value: float) -> float:
    """`value` as a float, or a `ValueError` unless it is finite and above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{argument} must be a positive number, got {value!r}.")
    return float(value)


def check_count(argument: str, value: int, least: int = 1) -> int:
    """`value` as an int, or a `ValueError` unless it is a whole number from `least` up."""
    if not (isinstance(value, Integral) and int(value) >= least):
        raise ValueError(f"{argument} must be an integer of at least {least}, got {value!r}.")
    return int(value)


class Registry(Generic[Part]):
    """A table of named factories for one kind of part."""

    def __init__(self, kind: str, factories: Mapping[str, Callable[..., Part]]) -> None:
        self.kind = kind
        self.factories = dict(factories)
        self.built_in = frozenset(factories)

    def names(self) -> list[str]:
        """Every name that `make` accepts."""
        return list(self.factories)

    def register(self, name: str, factory: Callable[..., Part]) -> None:
        """Give a class or function of your own a name. A built-in name is refused."""
        if name in self.built_in:
            raise ValueError(f"The {self.kind} name {name!r} is taken.")
        self.factories[name] = factory

    def make(self, name: str | Callable[..., Part], /, *args: Any, **options: Any) -> Part:
        """Build a part by its name or factory. An unknown name or option is a `ValueError`."""
        if callable(name):
            factory, name = name, getattr(name, "__name__", self.kind)
        else:
            check_choice(self.kind, name, self.factories)
            factory = self.factories[name]
        accepted = list(inspect.signature(factory).parameters.values())[len(args) :]
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in accepted):
            check_options(name, options, [parameter.name for parameter in accepted])
        return factory(*args, **options)
