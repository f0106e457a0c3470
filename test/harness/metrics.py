"""Reading a server's metrics."""


def scrape(server):
    """Returns Caisson's own samples, by their names and labels as they are written."""
    lines = server.http("GET", "/metrics", key="").raise_for_status().text.splitlines()
    samples = (line.rpartition(" ") for line in lines if line.startswith("caisson_"))
    return {name: float(value) for name, _, value in samples}
