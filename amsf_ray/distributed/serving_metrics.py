"""The service's access log and Prometheus metrics, collected from the replicas on every node."""

import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress

import aiohttp
import ray
from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from ray.util.metrics import Counter, Histogram

from amsf_ray.distributed import ray_compat
from amsf_ray.serving.access_log import AccessLogEntry

LATENCY_BUCKETS_SECONDS = [0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
EXPORTER_TIMEOUT_SECONDS = 5
SERVICE_METRIC_PATTERN = re.compile(r"^(?:# \w+ )?ray_(?:amsf|serve)_.*\n", re.MULTILINE)


class RequestRecorder:
    """A callable that writes an `AccessLogEntry` to the access log and to Ray's metrics."""

    def __init__(self) -> None:
        self._request_counter = Counter(
            "amsf_requests", "Requests, including rejected ones.", ("route", "status")
        )
        self._latency_histogram = Histogram(
            "amsf_predict_seconds", "Time to score a patient.", LATENCY_BUCKETS_SECONDS
        )
        self._slice_counter = Counter("amsf_slices", "Slices scored.", ("model",))
        self._warning_counter = Counter(
            "amsf_warned_patients", "Responses with a warning.", ("model",)
        )

    def __call__(self, entry: AccessLogEntry) -> None:
        print(entry.format_line(), flush=True)  # Ray forwards a worker's stdout to the driver
        self._request_counter.inc(tags={"route": entry.route, "status": str(entry.status)})
        if entry.model and entry.slices:
            self._latency_histogram.observe(entry.seconds)
            self._slice_counter.inc(entry.slices, {"model": entry.model})
            if entry.warnings:
                self._warning_counter.inc(tags={"model": entry.model})


async def collect_cluster_metrics() -> bytes:
    """Return amsf's and Serve's metrics from every node's exporter, in Prometheus text format."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    async with aiohttp.ClientSession(
        headers=ray_compat.get_auth_headers(),  # the exporters require Ray's token
        timeout=aiohttp.ClientTimeout(EXPORTER_TIMEOUT_SECONDS),
        raise_for_status=True,
    ) as session:
        texts = await asyncio.gather(*(_fetch_node_metrics(session, node) for node in nodes))
    return await asyncio.to_thread(generate_latest, _MergingCollector(texts))


async def _fetch_node_metrics(session: aiohttp.ClientSession, node: dict) -> str:
    address = ray_compat.format_address(node["NodeManagerAddress"], node["MetricsExportPort"])
    with suppress(aiohttp.ClientError, TimeoutError):
        async with session.get(f"http://{address}/metrics") as response:
            return "".join(SERVICE_METRIC_PATTERN.findall(await response.text()))
    return ""  # an unreachable node must not fail the request for the other nodes' metrics


class _MergingCollector(Collector):
    """Merges the metric families in `texts` by name, since a name may be declared only once."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for text in self.texts:
            for family in text_string_to_metric_families(text):
                if family.name in families:
                    families[family.name].samples += family.samples
                else:
                    families[family.name] = family
        return families.values()
