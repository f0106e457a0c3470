"""Signed URLs, which name no sandbox."""

import httpx

from any_front.steps import move, ok, on_each_worker


def test_signed_urls_find_their_sandboxes_and_wake_one_that_no_worker_has(cluster, fronts):
    first, second = fronts

    def at(url):
        return httpx.URL(url).raw_path.decode()

    sandboxes = on_each_worker(cluster, lifecycle={"on_timeout": "pause", "auto_resume": True})
    for sandbox in sandboxes:
        ok(first.post(at(sandbox.upload_url("/tmp/f")), files={"file": sandbox.sandbox_id.encode()}))
    urls = [at(sandbox.download_url("/tmp/f", use_signature_expiration=600)) for sandbox in sandboxes]
    assert [second.get(url).text for url in urls] == [sandbox.sandbox_id for sandbox in sandboxes]
    assert first.get(urls[0].replace("%2Ff", "%2Fg")).status_code == 401

    sandboxes[0].pause()
    move(cluster, sandboxes[0])
    assert first.get(urls[0]).text == sandboxes[0].sandbox_id
    sandboxes[0].kill()
    assert [front.get(urls[0]).status_code for front in fronts] == [401, 401]
