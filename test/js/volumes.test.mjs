// Volumes through the JavaScript SDK. test_clients.py runs this.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";

import { Sandbox, Volume } from "e2b";

assert.ok(process.env.E2B_VOLUME_API_URL, 'aim the SDK at a server first: eval "$(caisson env)"');

test("a volume's content, from the API and from a sandbox", async () => {
  const volume = await Volume.create(`js-${randomUUID()}`);
  await volume.makeDir("/in/deep", { force: true, mode: 0o750 });
  const written = await volume.writeFile("/in/a+b", new Blob(["streamed"]).stream());
  assert.deepEqual([written.name, written.size, written.type], ["a+b", 8, "file"]);
  assert.ok(Math.abs(written.mtime - Date.now()) < 60_000);
  await assert.rejects(volume.writeFile("/in/a+b", "x".repeat(8 << 20)), /already exists/);

  const sandbox = await Sandbox.create({ volumeMounts: { "/mnt/data": volume, "/seen": `${volume.name}:ro` } });
  try {
    await sandbox.commands.run("tr a-z A-Z </seen/in/a+b >/mnt/data/out");
    assert.equal(await volume.readFile("/out"), "STREAMED");
    await assert.rejects(sandbox.files.write("/seen/new", "x"));
    await assert.rejects(Volume.destroy(volume.volumeId), /is mounted by/);
  } finally {
    await sandbox.kill();
  }
  assert.deepEqual((await volume.list("/in")).map((entry) => entry.mode), [0o644, 0o750]);
  assert.equal(await Volume.destroy(volume.volumeId), true);
});
