"""The Grafana dashboards. After a change here, run: python3 -m deploy.dashboards"""

import json
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parent / "helm/bevserve/files/dashboards"
SOURCE = {"type": "prometheus", "uid": "${source}"}
PODS = 'namespace=~"$namespace",pod=~"$pod"'
MODELS = 'model=~"$model"'
HEAT_MAP = {
    "calculate": False,
    "yAxis": {"unit": "s"},
    "color": {
        "mode": "scheme",
        "scheme": "Oranges",
        "fill": "dark-orange",
        "exponent": 0.5,
        "steps": 64,
        "reverse": False,
    },
    "exemplars": {"color": "purple"},
    "legend": {"show": True},
    "showValue": "never",
    "tooltip": {"mode": "single"},
}

type Json = dict[str, Any]


def series(name: str, *filters: str) -> str:
    return f"bevserve_{name}{{{','.join([PODS, *filters])}}}"


def rate(name: str, by: str, *filters: str) -> str:
    return f"sum by ({by}) (rate({series(name, *filters)}[$__rate_interval]))"


def quantile(share: float, name: str, by: str = "", *filters: str) -> str:
    buckets = rate(f"{name}_bucket", f"le, {by}".strip(", "), MODELS, *filters)
    return f"histogram_quantile({share}, {buckets})"


def mean(name: str, by: str) -> str:
    return f"{rate(f'{name}_sum', by, MODELS)} / {rate(f'{name}_count', by, MODELS)}"


def graph(title: str, unit: str, queries: dict[str, str], stacked: bool = False) -> Json:
    """`queries` go by their legends."""
    style = {"fillOpacity": 60, "stacking": {"mode": "normal"}} if stacked else {}
    return {
        "type": "timeseries",
        "title": title,
        "fieldConfig": {"defaults": {"unit": unit, "min": 0, "custom": style}, "overrides": []},
        "options": {
            "tooltip": {"mode": "multi", "sort": "desc"},
            "legend": {
                "showLegend": True,
                "displayMode": "list",
                "placement": "bottom",
                "calcs": [],
            },
        },
        "targets": [
            {"refId": chr(ord("A") + i), "expr": query, "legendFormat": legend}
            for i, (legend, query) in enumerate(queries.items())
        ],
    }


def against_limit(title: str, unit: str, name: str, limit: str) -> Json:
    return graph(title, unit, {"{{pod}}": series(name), "limit": f"max({series(limit)})"})


def latency() -> list[Json]:
    frame, stage = "frame_duration_seconds", "stage_duration_seconds"
    shares = {"p50": 0.5, "p95": 0.95, "p99": 0.99}
    heat_map = graph("Frames by latency", "ops", {"{{le}}": rate(f"{frame}_bucket", "le", MODELS)})
    heat_map["targets"][0]["format"] = "heatmap"
    heat_map.update(type="heatmap", options=HEAT_MAP)
    return [
        graph(
            "Frame latency in the server", "s", {k: quantile(v, frame) for k, v in shares.items()}
        ),
        heat_map,
        graph(
            "Where the time goes: mean of each stage",
            "s",
            {"{{stage}}": mean(stage, "stage")},
            True,
        ),
        graph("p99 by stage", "s", {"{{stage}}": quantile(0.99, stage, "stage")}),
        graph(
            "p99 of history, the head and boxes, by model",
            "s",
            {
                "{{model}} {{stage}}": quantile(
                    0.99, stage, "model, stage", 'stage=~"history|head|boxes"'
                )
            },
        ),
        graph("p99 by model", "s", {"{{model}}": quantile(0.99, frame, "model")}),
        graph("p99 by pod", "s", {"{{pod}}": quantile(0.99, frame, "pod")}),
        graph(
            "Unary calls, with sending the reply",
            "s",
            {k: quantile(v, "call_duration_seconds") for k, v in shares.items()},
        ),
        graph(
            "Frames in a run of the encoder",
            "none",
            {"{{model}}": mean("encoder_batch_frames", "model")},
        ),
    ]


def capacity() -> list[Json]:
    lookups = "plan_cache_lookups_total"
    busy = f"avg by (pod) (rate({series('lane_busy_seconds_total')}[$__rate_interval]))"
    decoders = {
        "{{decoder}} in use": f"sum by (decoder) ({series('video_decoders')})",
        "{{decoder}} idle": f"sum by (decoder) ({series('video_idle_decoders')})",
    }
    return [
        graph(
            "Frames answered",
            "ops",
            {"{{model}}": rate("frames_total", "model", MODELS, 'code="OK"')},
            True,
        ),
        graph(
            "Errors and drops, by reason",
            "ops",
            {
                "frame {{code}}": rate("frames_total", "code", MODELS, 'code!="OK"'),
                "call {{code}}": rate("calls_total", "code", 'code!="OK"'),
                "stalled client": rate("stalled_calls_total", ""),
            },
        ),
        against_limit("Queue", "none", "queue_frames", "queue_limit_frames"),
        graph("Lane use", "percentunit", {"{{pod}}": busy}),
        graph(
            "GPU memory pool",
            "bytes",
            {
                f"{{{{pod}}}} {w}": series(f"device_pool_{w}_bytes")
                for w in ("used", "reserved", "limit")
            },
        ),
        graph(
            "Host memory",
            "bytes",
            {
                "{{pod}} resident": series("resident_bytes"),
                "{{pod}} pinned {{use}}": series("pinned_bytes"),
                "{{pod}} unsent replies": series("output_leased_bytes"),
                "limit on replies": f"max({series('output_limit_bytes')})",
            },
        ),
        graph(
            "Plans: with ego motion, misses are normal",
            "ops",
            {"{{result}}": rate(lookups, "result")},
            True,
        ),
        graph(
            "JPEG files by decoder",
            "ops",
            {"{{decoder}}": rate("jpeg_images_total", "decoder")},
            True,
        ),
        graph("Video decoders", "none", decoders, True),
        graph(
            "Missing cameras",
            "ops",
            {"{{model}} {{camera}}": rate("missing_cameras_total", "model, camera", MODELS)},
        ),
        graph("Warnings", "ops", {"{{code}}": rate("warnings_total", "code", MODELS)}),
        graph(
            "Devices", "none", {"{{device}}": f"count by (device) ({series('backend_info')})"}, True
        ),
        graph("Time since start", "s", {"{{pod}}": f"time() - {series('start_time_seconds')}"}),
    ]


def memory_budgets() -> list[Json]:
    waiting = {
        "{{pod}} frames": series("work_waiting_frames"),
        "{{pod}} calls": series("receive_waiting_calls"),
    }
    video = {
        "{{pod}} {{decoder}}": f"{series('video_bytes')} / ({series('video_limit_bytes')} > 0)"
    }
    return [
        against_limit("Memory for work in progress", "bytes", "work_bytes", "work_limit_bytes"),
        against_limit("Memory for history", "bytes", "history_bytes", "history_limit_bytes"),
        graph("Memory for video decoders: share of the budget", "percentunit", video),
        against_limit("Memory for requests", "bytes", "receive_bytes", "receive_limit_bytes"),
        graph("Waiting for memory", "none", waiting),
    ]


def models_and_sequences() -> list[Json]:
    reloads = f"sum by (result) (increase({series('model_reloads_total')}[$__rate_interval]))"
    loaded = f"sum by (model, hash) ({series('loaded_models', MODELS)})"
    resets = rate("warnings_total", "code", MODELS, 'code=~"history_.*"')
    shared = {
        "{{pod}} host": series("shared_memory_bytes"),
        "{{pod}} GPU": series("shared_gpu_memory_bytes"),
    }
    return [
        graph("Pods with each model, by hash", "none", {"{{model}} {{hash}}": loaded}),
        graph("Reloads", "none", {"{{result}}": reloads}),
        graph("Open sequences", "none", {"{{pod}}": series("sequences")}, True),
        graph("History resets and gaps", "ops", {"{{code}}": resets}),
        graph("Calls by method", "ops", {"{{method}}": rate("calls_total", "method")}, True),
        graph("Memory shared with clients", "bytes", shared),
        graph("Trace spans", "ops", {"{{result}}": rate("spans_total", "result")}, True),
    ]


def access() -> list[Json]:
    connections = {
        "{{pod}} {{listener}}": series("connections"),
        "limit": f"min({series('connection_limit')})",
    }
    left = f"min by (file) ({series('certificate_expiry_time_seconds')}) - time()"
    return [
        graph("Connections", "none", connections),
        graph("Time until a certificate expires", "s", {"{{file}}": left}),
        graph("Bearer tokens accepted", "none", {"{{pod}}": series("tokens")}),
    ]


def dashboard(name: str, title: str, panels: list[Json]) -> Json:
    variables: list[Json] = [{"name": "source", "type": "datasource", "query": "prometheus"}]
    for label in ("namespace", "pod", "model"):
        query = f"label_values(bevserve_frames_total, {label})"
        variables.append(
            {"name": label, "type": "query", "datasource": SOURCE, "query": query, "refresh": 2}
            | {"multi": True, "includeAll": True, "allValue": ".*"}
            | {"current": {"text": "All", "value": "$__all"}}
        )
    for i, panel in enumerate(panels):
        place = {"x": i % 2 * 12, "y": i // 2 * 8, "w": 12, "h": 8}
        panel.update(id=i + 1, datasource=SOURCE, gridPos=place)
    return {
        "uid": f"bevserve-{name}",
        "title": f"bevserve: {title}",
        "tags": ["bevserve"],
        "links": [
            {"type": "dashboards", "tags": ["bevserve"], "includeVars": True, "keepTime": True}
            | {
                "title": "bevserve",
                "tooltip": "",
                "icon": "dashboard",
                "asDropdown": False,
                "targetBlank": False,
            }
        ],
        "annotations": {"list": []},
        "schemaVersion": 39,
        "refresh": "10s",
        "time": {"from": "now-30m", "to": "now"},
        "graphTooltip": 1,
        "templating": {"list": variables},
        "panels": panels,
    }


def files() -> dict[Path, str]:
    health = capacity() + memory_budgets() + models_and_sequences() + access()
    boards = ("latency", "latency", latency()), ("capacity", "capacity and health", health)
    return {
        FOLDER / f"{board[0]}.json": json.dumps(dashboard(*board), indent=1) + "\n"
        for board in boards
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
