"""The server's command line. pydantic-settings parses it, and this arranges its help."""

import argparse
from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError
from pydantic_settings import CliSettingsSource, SettingsError

from pool_server.config.settings import GROUPS, Settings


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def heading(name: str) -> str:
    return next(str(group.__doc__) for group in GROUPS if name in group.model_fields)


def describe(name: str) -> str:
    field = Settings.model_fields[name]
    text, default = " ".join((field.description or "").split()), field.default
    if "Default:" in text or default in (None, False, "", [], {}):
        return text
    if default is True:
        default = "on"
    elif isinstance(default, int) and default % (1 << 20) == 0:  # Only sizes are so round.
        default = f"{default >> 30}g" if default >= 1 << 30 else f"{default >> 20}m"
    return f"{text} Default: {default}."


def parse_settings(argv: Sequence[str], prog: str) -> Settings:
    """Exits with a message if a flag or a variable is wrong."""
    parser = argparse.ArgumentParser(prog, "%(prog)s [FLAGS]", Settings.__doc__, allow_abbrev=False)
    groups = {group.__doc__: parser.add_argument_group(group.__doc__) for group in GROUPS}

    def add_flag(_: object, *names: str, dest: str, **options: Any) -> argparse.Action:
        options["help"] = describe(dest).replace("%", "%%")
        if "metavar" in options and not options["metavar"].startswith("{"):
            options["metavar"] = "VALUE"
        return groups[heading(dest)].add_argument(*names, dest=dest, **options)

    try:
        source = CliSettingsSource[Settings](
            Settings,
            root_parser=parser,
            add_argument_method=add_flag,
            cli_kebab_case=True,
            cli_implicit_flags=True,
            cli_hide_none_type=True,
            cli_parse_none_str="\0",  # No word on a command line means "unset".
        )
        given = vars(parser.parse_args(argv))
        # The source joins a repeated flag with commas, which a variable's value may hold.
        exact = {"env": given.pop("env")} if "env" in given else {}
        return Settings(_cli_settings_source=source(parsed_args=given), **exact)
    except ValidationError as invalid:
        parser.error("; ".join(_complaint(error) for error in invalid.errors()))
    except (SettingsError, OSError, UnicodeError) as error:
        parser.error(f"cannot read the settings: {error}")


def _complaint(error: Any) -> str:
    message: str = error["msg"].removeprefix("Value error, ")
    name = str(error["loc"][0]) if error["loc"] else ""
    return f"{flag(name)} (SWE_POOL_{name.upper()}): {message}" if name else message
