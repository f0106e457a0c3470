"""Built templates and images, as the trace and the bill of materials see them."""

from e2b import Template, wait_for_file
from harness.cyclonedx import Bill
from harness.images import Image, entry, shell_layer, tar


def test_a_templates_start_up_is_not_the_guests_doing_and_its_packages_are_listed(site, word):
    packages = tar(entry("lib/apk/db/installed", f"P:{word}\nV:1.0-r0\n"))
    image = site.registry.push(f"open/{word}:1", Image(shell_layer(), packages))
    start = f"echo > /tmp/{word}; exec sleep 1000"
    template = Template().from_image(image).set_start_cmd(start, wait_for_file(f"/tmp/{word}"))
    server = site.server
    built = Template.build(template, word, api_url=server.url, api_key=server.agent_key, memory_mb=256)
    with server.create(template=word) as sandbox:
        actions = [event["action"] for event in server.events(sandbox.sandbox_id)]
        assert actions == ["sandbox.create"]

    bill = Bill(server.cli("bom", "--only", "templates", "--template", word, "--template", image).stdout)
    assert bill.things[f"template:{word}"]["version"] == built.build_id
    assert [bill.needs[ref] for ref in bill.needs["caisson"]] == [{f"pkg:apk/alpine/{word}@1.0-r0"}] * 2
