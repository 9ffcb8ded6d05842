"""The manual's tables of routes and commands, as rows of cells under headings."""

import ast
import inspect
import itertools
import json
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import typer
from pydantic import BaseModel

from pool_cli.main import app
from pool_protocol import operations, wire
from pool_protocol.fields import Request

_PLAIN = {str: "text", int: "integer", float: "number", bool: "boolean", bytes: "base64"}


def routes():
    models = []
    yield ""
    yield from _table("Route", "Does", "Token", "Request", "Reply")
    for each in operations.OPERATIONS.values():
        if each.routing is operations.Routing.NOWHERE:
            continue
        request = "" if each.request is Request else _type(each.request, models)
        request += f", and `{each.takes}`" * (each.takes != operations.JSON)
        reply = "" if each.reply is wire.Reply else _type(each.reply, models)
        reply = reply if each.gives == operations.JSON else f"`{each.gives}`"
        token = {"PUBLIC": "none"}.get(each.level.name, each.level.name.lower())
        yield (f"`{each.route}`", each.summary, token, request, reply)
    for model in models:  # The list grows as fields name further models.
        yield from _fields(model, models)


def _fields(model, models):
    yield from ("", f"## {model.__name__}", "")
    if model.__doc__:
        yield from (_one_line(model.__doc__), "")
    fields = {name: field for name, field in model.model_fields.items() if name != "ok"}
    if parent := next((each for each in model.__mro__[1:] if _is_shared(each, models)), None):
        yield from (f"It has the fields of {_type(parent, models)}, and these:", "")
        own = inspect.get_annotations(model)
        fields = {k: v for k, v in fields.items() if k in own or k not in parent.model_fields}
    is_request = issubclass(model, Request)
    yield from _table("Field", "Type", *["Default"] * is_request, "Meaning")
    for name, field in fields.items():
        default = "required" if field.is_required() else ""
        if isinstance(field.default, str | int | float) and field.default != "":
            default = f"`{json.dumps(field.default)}`"
        meaning = next(filter(None, (_docstrings(each).get(name) for each in model.__mro__)), "")
        kind = _type(field.annotation, models)
        yield (f"`{field.alias or name}`", kind, *[default] * is_request, meaning)


def _is_shared(base, models):
    """Whether a base has enough fields to get a table of its own."""
    own = inspect.get_annotations(base) if base.__module__.startswith("pool_") else ()
    return len(own) >= (3 if base in models else 8)


def _type(annotation, models):
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(parts[0], models)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in parts)
    if origin in (Union, UnionType):
        return " or ".join(_type(each, models) for each in parts if each is not NoneType)
    if origin in (list, tuple, set, frozenset):
        return f"list of {_type(parts[0], models)}"
    if origin is dict:
        return f"map to {_type(parts[1], models)}"
    if inspect.isclass(annotation) and issubclass(annotation, Enum):
        return ", ".join(f"`{each.value}`" for each in annotation)
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        models += [annotation] * (annotation not in models)
        return f"[{annotation.__name__}](#{annotation.__name__.lower()})"
    return _PLAIN.get(annotation, "any")


@cache
def _docstrings(model):
    """The text under each field."""
    if not model.__module__.startswith("pool_"):
        return {}
    body = ast.parse(inspect.getsource(model)).body[0].body
    return {
        field.target.id: _one_line(below.value.value)
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def commands(group=None, prefix="swe-pool"):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
            continue
        yield from ("", f"## `{prefix} {name}`", "", _one_line(command.help))
        if command.params:
            yield from ("", *_table("Option", "Default", "Meaning"))
        for each in command.params:
            if each.param_type_name == "argument":
                usage = each.metavar or each.name.upper()
            else:
                usage = " / ".join([*each.opts, *each.secondary_opts])
                usage += "" if each.is_flag else f" {each.metavar or each.name.upper()}"
            default = each.show_default if isinstance(each.show_default, str) else each.default
            if isinstance(default, bool):
                default = "on" if default else "off"
            default = "required" if each.required else "" if default is None else str(default)
            yield (f"`{usage}`", default, _one_line(each.help or ""))


def _table(*headings):
    return headings, "|---" * len(headings) + "|"


def _one_line(text):
    return " ".join(text.split())
