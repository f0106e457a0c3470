// Drives caisson mcp serve with both generations of the official TypeScript client.
// Usage: node mcp_tour.mjs PROGRAM DATA URL KEY
import assert from "node:assert/strict";
import * as current from "@modelcontextprotocol/client";
import * as currentStdio from "@modelcontextprotocol/client/stdio";
import * as older from "@modelcontextprotocol/sdk/client/index.js";
import * as olderStdio from "@modelcontextprotocol/sdk/client/stdio.js";
import * as olderHTTP from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [command, data, url, key] = process.argv.slice(2);
const program = { command, args: ["mcp", "serve", "--data", data], env: process.env };
const bearer = { requestInit: { headers: { Authorization: `Bearer ${key}` } } };

async function tour(name, Client, transport) {
  const client = new Client({ name: "tour", version: "1" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(transport);
  const call = async (name, args) => (await client.callTool({ name, arguments: args })).content;
  assert.ok((await client.listTools()).tools.some((tool) => tool.name === "run_code"));
  await call("write_file", { path: "n.txt", content: "41" });
  await call("run_code", { code: "n = int(open('n.txt').read())" });
  assert.equal((await call("run_code", { code: "n + 1" }))[0].text, "42\n");
  const [image] = await call("run_code", { code: "import PIL.Image; PIL.Image.new('RGB', (2, 2))" });
  assert.equal(image.mimeType, "image/png");
  await transport.terminateSession?.();
  await client.close();
  console.log(name);
}

await tour("2 stdio", current.Client, new currentStdio.StdioClientTransport(program));
await tour("2 http", current.Client, new current.StreamableHTTPClientTransport(new URL(url), bearer));
await tour("1 stdio", older.Client, new olderStdio.StdioClientTransport(program));
await tour("1 http", older.Client, new olderHTTP.StreamableHTTPClientTransport(new URL(url), bearer));
