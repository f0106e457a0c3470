"""Reading a server's metrics."""

import collections

import httpx

from harness.cluster import Cluster


def samples_in(answer):
    """Returns those of an answer from /metrics, by their names and labels as written."""
    lines = (line.rpartition(" ") for line in answer.raise_for_status().text.splitlines() if line[0] != "#")
    return {name: float(value) for name, _, value in lines}


def scrape(server):
    """Returns Caisson's own samples. A cluster's are summed."""
    if isinstance(server, Cluster):
        answers = [httpx.get(one.url + "/metrics", trust_env=False) for one in server.fronts + server.workers]
    else:
        answers = [server.http("GET", "/metrics", key="")]
    sums = collections.defaultdict(float)
    for answer in answers:
        for name, value in samples_in(answer).items():
            if name.startswith("caisson_"):
                sums[name] += value
    return dict(sums)
