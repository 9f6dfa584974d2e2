"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24
_HEIGHTS = {"row": 1, "stat": 4, "timeseries": 8, "table": 8}


def heading(title: str) -> Json:
    return {"type": "row", "title": title, "collapsed": False, "panels": []}


def stat(title: str, unit: str, query: str, *, red_from: float | None = None, red_below: float | None = None) -> Json:
    """The present value, in large type."""
    colors: list[tuple[float | None, str]] = [(None, "text")]
    if red_from is not None:
        colors = [(None, "green"), (red_from, "red")]
    if red_below is not None:
        colors = [(None, "red"), (red_below, "green")]
    thresholds = {"mode": "absolute", "steps": [{"value": value, "color": color} for value, color in colors]}
    return _panel("stat", title, {"": query}, {"unit": unit, "thresholds": thresholds}, instant=True) | {
        "options": {"graphMode": "none", "reduceOptions": {"calcs": ["lastNotNull"]}}
    }


def graph(title: str, unit: str, queries: Mapping[str, str], *, stacked: bool = False, note: str = "") -> Json:
    """Lines over time. The keys of `queries` are the legends."""
    style = {
        "fillOpacity": 40 if stacked else 5,
        "showPoints": "never",
        "stacking": {"mode": "normal" if stacked else "none"},
        "axisSoftMin": 0,
    }
    return _panel("timeseries", title, queries, {"unit": unit, "custom": style}, instant=False) | {
        "description": note,
        "options": {
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
    }


def table(title: str, query: str, *, value: str = "", unit: str = "short", note: str = "") -> Json:
    """A column for each label, and one for the value if that is given a name."""
    panel = _panel("table", title, {"": query}, {}, instant=True)
    panel["targets"][0]["format"] = "table"
    panel["fieldConfig"]["overrides"] = [
        {"matcher": {"id": "byType", "options": "number"}, "properties": [{"id": "unit", "value": unit}]}
    ]
    columns = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value}}
    return panel | {
        "description": note,
        "transformations": [{"id": "organize", "options": columns}],
        "options": {"sortBy": [{"displayName": value, "desc": True}] if value else []},
    }


def variable(label: str, series: str, *, several: bool = True) -> Json:
    """A menu of the values that a label has in these series."""
    menu = {
        "type": "query",
        "name": label,
        "label": label.capitalize(),
        "datasource": _SOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # whenever the time range changes
        "sort": 1,
    }
    everything = {"multi": True, "includeAll": True, "allValue": ".*", "current": {"text": "All", "value": "$__all"}}
    return menu | everything if several else menu


def dashboard(title: str, variables: Sequence[Json], *lines: Sequence[Json]) -> Json:
    """The panels of each line share its width."""
    panels: list[Json] = []
    top = 0
    for line in lines:
        width, height = _COLUMNS // len(line), _HEIGHTS[line[0]["type"]]
        for column, panel in enumerate(line):
            place = {"x": column * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place} | panel)
        top += height
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    return {
        "uid": f"clustertap-{title.lower()}",
        "title": f"clustertap: {title}",
        "tags": ["clustertap"],
        "links": [{"type": "dashboards", "tags": ["clustertap"], "keepTime": True}],
        "schemaVersion": 39,
        "time": {"from": "now-30m", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,  # one crosshair for all graphs
        "templating": {"list": [source, *variables]},
        "panels": panels,
    }


def _panel(kind: str, title: str, queries: Mapping[str, str], defaults: Json, *, instant: bool) -> Json:
    targets = [
        {
            "refId": chr(ord("A") + number),
            "expr": query,
            "legendFormat": legend,
            "instant": instant,
            "range": not instant,
        }
        for number, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "datasource": _SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": defaults, "overrides": []},
    }
