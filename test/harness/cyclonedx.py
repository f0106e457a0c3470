"""Checking a bill of materials against CycloneDX's own schema, which comes with its Go module."""

import functools
import json
import subprocess
from pathlib import Path

from jsonschema import Draft7Validator
from referencing import Registry, Resource

from harness.cli import REPOSITORY


@functools.cache
def _validator():
    command = ["go", "list", "-m", "-f", "{{.Dir}}", "github.com/CycloneDX/cyclonedx-go"]
    folder = Path(subprocess.check_output(command, cwd=REPOSITORY, text=True).strip()) / "schema"
    files = [folder / "bom-1.6.schema.json", folder / "spdx.schema.json", *folder.glob("jsf-*.json")]
    schemas = [json.loads(file.read_text()) for file in files]
    registry = Registry().with_resources((one["$id"], Resource.from_contents(one)) for one in schemas)
    return Draft7Validator(schemas[0], registry=registry, format_checker=Draft7Validator.FORMAT_CHECKER)


class Bill:
    """One that is valid, and in which every reference leads to one thing."""

    def __init__(self, text):
        self.document = json.loads(text)
        listed = self.document.get("components", []) + self.document.get("services", [])
        # The schema's test that items are unique takes quadratic time, and their references show it too.
        for key in "components", "services", "dependencies":
            for item in self.document.get(key, []):
                _validator().validate({"bomFormat": "CycloneDX", "specVersion": "1.6", key: [item]})
        _validator().validate(self.document | {"components": [], "services": [], "dependencies": []})
        self.things = {thing["bom-ref"]: thing for thing in listed}
        self.needs = {entry["ref"]: set(entry["dependsOn"]) for entry in self.document["dependencies"]}
        assert len(self.things) == len(listed) and self.document["specVersion"] == "1.6"
        assert set().union(*self.needs.values()) == self.things.keys() >= self.needs.keys() - {"caisson"}

    def group(self, name):
        return {thing["name"] for thing in self.things.values() if thing.get("group") == name}

    def digest(self, ref):
        return self.things[ref]["hashes"][0]["content"]

    def property(self, ref, name):
        return [one["value"] for one in self.things[ref]["properties"] if one["name"] == f"caisson:{name}"]
