package apiclient

import "github.com/caisson-sandbox/caisson/client"

// SDK returns the public client for the same server and key.
func (c *Client) SDK() (*client.Client, error) {
	return client.New(client.Options{URL: c.URL, APIKey: c.Key, Transport: c.Transport})
}
