// Creates a sandbox with E2B's option mcp, and calls each tool that it brings.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Sandbox } from "e2b";

const sandbox = await Sandbox.create({ mcp: { exa: { apiKey: "ignored" }, github: {} } });
try {
  // Headers name the port, since this machine may not resolve names below localhost.
  const url = new URL(new URL(sandbox.getMcpUrl()).pathname, process.env.E2B_API_URL);
  const headers = {
    Authorization: `Bearer ${await sandbox.getMcpToken()}`,
    "E2b-Sandbox-Id": sandbox.sandboxId,
    "E2b-Sandbox-Port": sandbox.getMcpUrl().match(/\d+/)[0],
  };
  const client = new Client({ name: "option", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));
  for (const { name } of (await client.listTools()).tools) {
    console.log((await client.callTool({ name, arguments: {} })).content[0].text);
  }
  await client.close();
} finally {
  await sandbox.kill();
}
