"""Checking a server's answers against its own OpenAPI file."""

import re

import yaml
from openapi_schema_validator import OAS31Validator, oas31_format_checker


class Described:
    """Calls a server as its admin, and fails on an answer that the file does not describe."""

    def __init__(self, server):
        self.server = server
        self.file = yaml.safe_load(server.http("GET", "/caisson/v1/openapi.yaml").raise_for_status().text)
        self.called = set()

    def __call__(self, method, route, status, parameter=None, **request):
        """Returns the answer's JSON, or its bytes if it has another type. Parameters are one, or a list."""
        values = iter(parameter if isinstance(parameter, list) else [parameter])
        path = re.sub(r"\{\w+\}", lambda _: next(values), route)
        answer = self.server.admin(method.upper(), path, **request)
        assert answer.status_code == status, answer.text
        self.called.add((method, route))
        components, responses = self.file["components"], self.file["paths"][route][method]["responses"]
        content = (responses[str(status)] if status < 400 else components["responses"]["Error"]).get(
            "content"
        )
        if content is None:
            return None
        schema = content[answer.headers["Content-Type"].partition(";")[0]].get("schema")
        if schema in (None, {"type": "string"}):
            return answer.content
        validator = OAS31Validator(schema | {"components": components}, format_checker=oas31_format_checker)
        validator.validate(answer.json())
        return answer.json()

    def uncalled(self, prefix):
        """Returns the operations below a path that have not been called."""
        paths = [(route, item) for route, item in self.file["paths"].items() if route.startswith(prefix)]
        return {
            (method, route) for route, item in paths for method in item.keys() - {"parameters"}
        } - self.called
