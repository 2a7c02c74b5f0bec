"""The HTTP server: authentication, the MCP tools, the JSON API and the dashboard."""
