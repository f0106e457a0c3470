// Drives the reference servers through caisson mcp gateway, with both generations of the official TypeScript client.
// Usage: node mcp_gateway_tour.mjs URL KEY FILE
import assert from "node:assert/strict";
import * as current from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, key, path] = process.argv.slice(2);

async function tour(sdk) {
  const client = new sdk.Client({ name: "tour", version: "1" }, { versionNegotiation: { mode: "auto" } });
  const bearer = { requestInit: { headers: { Authorization: `Bearer ${key}` } } };
  const transport = new sdk.StreamableHTTPClientTransport(new URL(url), bearer);
  await client.connect(transport);
  const call = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
  assert.ok((await client.listTools()).tools.length > 20);
  assert.equal(await call("everything__echo", { message: "hi" }), "Echo: hi");
  assert.ok((await client.listResourceTemplates()).resourceTemplates.length > 0);
  console.log(await call("files__read_text_file", { path }));
  await transport.terminateSession();
  await client.close();
}

await Promise.all([tour(current), tour({ Client, StreamableHTTPClientTransport })]);
