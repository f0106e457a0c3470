package cli

import "github.com/spf13/cobra"

func (a *app) mcpCommand() *cobra.Command {
	return group("mcp", "Serve sandboxes to MCP clients, and stand between them and their servers",
		a.mcpServeCommand(), a.mcpGatewayCommand(), a.mcpPinCommand(), a.mcpLoginCommand(), a.mcpLogoutCommand())
}
