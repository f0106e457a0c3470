// The JavaScript SDKs against the server that the E2B_ variables name. test_clients.py runs this.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { CommandExitError, FileNotFoundError, FileType, Sandbox, TimeoutError } from "e2b";

assert.ok(process.env.E2B_API_URL, 'aim the SDK at a server first: eval "$(caisson env)"');

async function create(t, kind, options) {
  const sandbox = await kind.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

test("a sandbox's life", async (t) => {
  const metadata = { "a b": "c&d é" };
  const sandbox = await create(t, Sandbox, { metadata, timeoutMs: 60_000 });
  await sandbox.setTimeout(600_000);
  const info = await sandbox.getInfo();
  assert.deepEqual([info.templateId, info.state, info.metadata], ["base", "running", metadata]);
  assert.ok(info.endAt - Date.now() > 500_000);

  const listed = await Sandbox.list({ query: { metadata } }).nextItems();
  assert.deepEqual(listed.map((one) => one.sandboxId), [sandbox.sandboxId]);
  assert.equal(await (await Sandbox.connect(sandbox.sandboxId)).isRunning(), true);

  assert.equal(await Sandbox.kill(sandbox.sandboxId), true);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
  assert.equal(await sandbox.isRunning(), false);
  await assert.rejects(sandbox.commands.run("true"), /killed/);
});

test("commands", async (t) => {
  const { commands } = await create(t, Sandbox, { envs: { A: "b" } });
  let streamed = "";
  const done = await commands.run("echo $A $PWD $USER", {
    cwd: "/tmp",
    user: "root",
    onStdout: (piece) => (streamed += piece),
  });
  assert.deepEqual([done.stdout, streamed], ["b /tmp root\n", "b /tmp root\n"]);
  await assert.rejects(commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);

  const upper = await commands.run("tr a-z A-Z", { background: true, stdin: true });
  assert.deepEqual((await commands.list()).map((one) => one.pid), [upper.pid]);
  await commands.sendStdin(upper.pid, "quiet");
  await commands.closeStdin(upper.pid);
  assert.equal((await upper.wait()).stdout, "QUIET");

  const split = await commands.run(String.raw`for byte in '\342' '\202' '\254'; do printf $byte; sleep 0.05; done`);
  assert.equal(split.stdout, "€");
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 300 }), TimeoutError);
});

test("files", async (t) => {
  const { files } = await create(t, Sandbox);
  const content = new Uint8Array(randomBytes(1_000_001));
  await files.write("data/blob", content.buffer);
  assert.ok(Buffer.from(await files.read("data/blob", { format: "bytes" })).equals(content));

  const names = ["with space", "ünï 日本語", "100%25+1", "back\\slash"];
  await files.write(names.map((name) => ({ path: `odd/${name}`, data: name })));
  assert.deepEqual((await files.list("odd")).map((entry) => entry.name).sort(), names.toSorted());

  assert.equal((await files.rename("data", "/tmp/data")).type, FileType.DIR);
  assert.equal((await files.getInfo("/tmp/data/blob")).size, content.length);
  assert.deepEqual([await files.makeDir("made"), await files.makeDir("made")], [true, false]);
  await files.remove("/tmp/data");
  await assert.rejects(files.read("/tmp/data/blob"), FileNotFoundError);
});

test("the interpreter", async (t) => {
  const sandbox = await create(t, Interpreter);
  const table = await sandbox.runCode("import pandas as pd; print('a\\n\\nb'); t = pd.DataFrame({'n': [1, 2]}); t");
  assert.equal(table.logs.stdout.join(""), "a\n\nb\n");
  assert.deepEqual(table.results[0].data, { n: [1, 2] });

  const [figure] = (await sandbox.runCode("t.plot();")).results;
  assert.equal(Buffer.from(figure.png, "base64").subarray(1, 4).toString(), "PNG");
  assert.equal(figure.chart.type, "line");
  assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");

  await assert.rejects(sandbox.runCode("import time; time.sleep(600)", { timeoutMs: 500 }), TimeoutError);
  assert.equal((await sandbox.runCode("len(t)")).text, "2");

  const context = await sandbox.createCodeContext({ language: "bash", cwd: "/tmp" });
  assert.equal((await sandbox.runCode("pwd", { context })).logs.stdout.join(""), "/tmp\n");
  await sandbox.removeCodeContext(context);
  assert.ok(!(await sandbox.listCodeContexts()).some((one) => one.id === context.id));
});
