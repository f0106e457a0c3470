"""The routes for images, against the OpenAPI file."""

import json

from harness.images import digest
from harness.openapi import Described

IMAGES = "/caisson/v1/images"


def test_an_import_and_a_prefetch_match_the_openapi_file(site, tiny):
    call, layers = Described(site.server), {digest(layer): layer for layer in tiny.layers}
    begun = call("post", IMAGES, 201, content=tiny.config)
    assert begun["missing"]
    for missing in begun["missing"]:
        name = missing.removeprefix("sha256:")
        call("put", IMAGES + "/layers/{digest}", 204, name, content=layers["sha256:" + name])
    lines = call("post", IMAGES + "/prefetch", 200, json={"reference": begun["reference"]}).splitlines()
    assert json.loads(lines[-1])["image"].keys() >= {"template", "digest", "sizeBytes"}
    assert not call.uncalled(IMAGES)
