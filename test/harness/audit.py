"""Reading the audit log through the API."""


def records(server, **query):
    """Yields the events that match, from every page."""
    page = {"next": 0, "more": True}
    while page["more"]:
        asked = query | {"from": page["next"], "limit": 10_000}
        page = server.admin("GET", "/caisson/v1/audit/events", params=asked).raise_for_status().json()
        yield from (record["event"] for record in page["records"])
