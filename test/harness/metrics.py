"""Reading a server's metrics."""

import collections

import httpx

from harness.cluster import Cluster


def scrape(server):
    """Returns Caisson's own samples, by their names and labels as written. A cluster's are summed."""
    if isinstance(server, Cluster):
        answers = [httpx.get(one.url + "/metrics", trust_env=False) for one in server.fronts + server.workers]
    else:
        answers = [server.http("GET", "/metrics", key="")]
    sums = collections.defaultdict(float)
    for answer in answers:
        for line in answer.raise_for_status().text.splitlines():
            if line.startswith("caisson_"):
                name, _, value = line.rpartition(" ")
                sums[name] += float(value)
    return dict(sums)
