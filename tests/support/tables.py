"""The manual's generated tables. `python -m tests.support.tables` puts them in the docs."""

import re
from types import SimpleNamespace
from typing import Literal, get_args, get_origin

from prometheus_client.parser import text_string_to_metric_families

from pool_protocol.wire import NodeStatus
from pool_server import metrics
from pool_server.config import flags
from pool_server.config.settings import GROUPS
from pool_server.gateway.metrics import render
from tests.support import reference
from tests.support.paths import ROOT

MARK = "<!-- The rest is written by `python -m tests.support.tables`. -->\n"


def settings_tables():
    lines = []
    for group in GROUPS:
        lines += ["", f"## {group.__doc__}", "", "| Flag | Default | Meaning |", "|---|---|---|"]
        for name, field in group.model_fields.items():
            if flags.heading(name) != group.__doc__:
                continue
            meaning, _, default = flags.describe(name).partition(" Default: ")
            if get_origin(field.annotation) is Literal:
                meaning += f" One of {', '.join(f'`{x}`' for x in get_args(field.annotation))}."
            meaning = meaning.replace("][", r"]\[")  # Markdown would take it for a link.
            default = default.removesuffix(".") or ("off" if field.default is False else "none")
            lines.append(_row(f"`{flags.flag(name)}`", default, meaning))
    return lines


def metrics_table():
    status = NodeStatus(url="its URL", active_containers=0, max_containers=0, healthy=True)
    gateway = render([SimpleNamespace(status=status)], 0).decode()
    families = (*text_string_to_metric_families(gateway), *metrics.REGISTRY.collect())
    lines = ["", "| Metric | Type | Labels | Meaning |", "|---|---|---|---|"]
    for name, family in sorted({family.name: family for family in families}.items()):
        if name.startswith("swe_pool_process_"):
            continue
        values = {}
        for sample in family.samples:
            for label, value in sorted(sample.labels.items()):
                values.setdefault(label, {})[value] = None
        labels = [f"`{label}`: {', '.join(values[label])}" for label in values if label != "le"]
        name += "_total" * (family.type == "counter")
        lines.append(_row(f"`{name}`", family.type, "; ".join(labels), family.documentation))
    return lines


def _row(*cells):
    return "| " + " | ".join(re.sub(r"\|", r"\\|", cell) for cell in cells) + " |"


PAGES = {
    ROOT / "docs/settings.md": settings_tables,
    ROOT / "docs/metrics.md": metrics_table,
    ROOT / "docs/routes.md": reference.routes,
    ROOT / "docs/commands.md": reference.commands,
}


def up_to_date(page):
    lines = (each if isinstance(each, str) else _row(*each) for each in PAGES[page]())
    return page.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(up_to_date(path))
