// Uses the served test tools through the TypeScript SDK, and prints what it saw as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [first, ...rest] = process.argv.slice(2);
const transport = first.startsWith("http://")
  ? new StreamableHTTPClientTransport(new URL(first), {
      requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
    })
  : new StdioClientTransport({ command: first, args: rest, env: process.env });
const client = new Client({ name: "test", version: "1" });
await client.connect(transport);
const { tools } = await client.listTools();
await client.callTool({ name: "add", arguments: { amount: 2 } });
const total = await client.callTool({ name: "add", arguments: { amount: 3 } });
const invalid = await client.callTool({ name: "add", arguments: { amount: "many" } });
const picture = await client.callTool({ name: "picture" });
await client.close();
console.log(JSON.stringify({ tools, total, invalid, picture }));
