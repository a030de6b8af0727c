"""Finds the tools among a user's functions and in an environment, as TRL does."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from inspect import Parameter, getmembers, isclass, isfunction, signature
from typing import Any

from pair.core import usercode
from pair.core.retries import described
from pair.core.settings import EnvironmentSettings
from pair.errors import UserError, require

Factory = Callable[[], Any]
Row = Mapping[str, Any]
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Toolset:
    def __init__(
        self,
        functions: Sequence[Callable[..., Any]] = (),
        factory: Factory | Mapping[str, Factory] | None = None,
        kinds: Mapping[Any, type] | None = None,
    ) -> None:
        """With several factories, a problem's column `environment` names its own.

        `kinds` has the classes of what they build, if those are known.
        """
        self.functions = list(functions)
        self._is_routed = isinstance(factory, Mapping)
        self.factories: Mapping[Any, Factory] = (
            factory if isinstance(factory, Mapping) else {None: factory} if factory else {}
        )
        for each in (*self.functions, *self.factories.values()):
            require(callable(each), f"{each!r:.80} is neither a function nor a class")
        self._kinds: dict[Any, type] = dict(kinds or {})
        self._schemas: dict[Any, list[dict[str, Any]]] = {}

    @classmethod
    def named_in(cls, settings: EnvironmentSettings) -> "Toolset":
        factory = usercode.load(settings.factory) if settings.factory else None
        return cls([usercode.load(each) for each in settings.tools], factory)

    @cached_property
    def has_tools(self) -> bool:
        """An environment may only supply prompts and rewards."""
        return bool(self.functions) or any(_tool_names(self._kind(n)) for n in self.factories)

    def rewarding(self) -> dict[Any, bool]:
        """By name, whether each environment has a `get_reward`."""
        return {name: hasattr(self._kind(name), "get_reward") for name in self.factories}

    def name_for(self, row: Row) -> str | None:
        name = row.get("environment") if self._is_routed else None
        require(
            not self._is_routed or name in self.factories,
            f"a problem has the environment {name!r}, and the factories are {list(self.factories)}",
        )
        return name

    def for_reset(self, row: Row) -> Row:
        return {key: row[key] for key in row if key != "environment" or not self._is_routed}

    def required_columns(self, name: str | None) -> list[str]:
        """Those without which `reset` cannot be called."""
        if not self.factories:
            return []
        parameters = signature(self._kind(name).reset).parameters.values()
        named = (each for each in parameters if each.kind not in _VARIADIC)
        return [each.name for each in named if each.default is each.empty and each.name != "self"]

    def build(self, name: str | None) -> Any:
        try:
            return self.factories[name]()
        except Exception as error:
            raise UserError(f"the environment could not be built: {described(error)}") from error

    def by_name(self, instance: Any) -> dict[str, Callable[..., Any]]:
        methods = [getattr(instance, name) for name in _tool_names(type(instance))]
        return {each.__name__: each for each in (*self.functions, *methods)}

    def schemas(self, name: str | None) -> list[dict[str, Any]]:
        """What the chat template shows the model."""
        if name not in self._schemas:
            kind = self._kind(name) if self.factories else type(None)
            methods = [getattr(kind, each) for each in _tool_names(kind)]
            self._schemas[name] = list(map(_schema, (*self.functions, *methods)))
            names = [each["function"]["name"] for each in self._schemas[name]]
            require(len(set(names)) == len(names), f"two tools have one name, among {names}")
        return self._schemas[name]

    def _kind(self, name: str | None) -> Any:
        """An environment may be slow to start, so one is built only if its class is unknown."""
        if name not in self._kinds:
            factory = self.factories[name]
            factory = factory.func if isinstance(factory, partial) else factory
            self._kinds[name] = kind = factory if isclass(factory) else type(self.build(name))
            require(hasattr(kind, "reset"), f"the environment {kind.__name__} has no method reset")
        return self._kinds[name]


def is_tool_name(method: str) -> bool:
    return not method.startswith("_") and method not in ("reset", "get_reward")


def _tool_names(kind: type) -> list[str]:
    return [name for name, _ in getmembers(kind, isfunction) if is_tool_name(name)]


def _schema(tool: Callable[..., Any]) -> dict[str, Any]:
    from transformers.utils import get_json_schema

    try:
        return get_json_schema(tool)
    except Exception as error:
        raise UserError(
            f"the tool {getattr(tool, '__name__', tool)} needs type hints, and a docstring whose "
            f"`Args:` describes each argument: {error}"
        ) from error
