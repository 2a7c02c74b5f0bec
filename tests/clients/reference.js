// Makes calls with the reference TypeScript client, and prints its tools and the replies as JSON.
// Arguments: "1" or "2" for the client's major version, the address, and the calls as JSON.

const [major, url, calls] = process.argv.slice(2);
const info = { name: "reference", version: major };
const requestInit = { headers: { Authorization: `Bearer ${process.env.HIVE_TOKEN}` } };

async function load() {
  if (major === "2") return import("@modelcontextprotocol/client");
  return {
    ...(await import("@modelcontextprotocol/sdk/client/index.js")),
    ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
  };
}

const { Client, StreamableHTTPClientTransport } = await load();
const client = new Client(info, major === "2" ? { versionNegotiation: { mode: "auto" } } : {});
const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
await client.connect(transport);

const { tools } = await client.listTools();
const replies = [];
for (const call of JSON.parse(calls)) {
  replies.push((await client.callTool(call)).structuredContent);
}
const unknown = await client.callTool({ name: "no-such-tool" }).catch((error) => error.code);
console.log(JSON.stringify({ protocol: transport.protocolVersion, tools, replies, unknown }));
await client.close();
