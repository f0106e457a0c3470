// Package linux has the calls and constants that only Linux has, for packages
// that the command line imports. Elsewhere its calls fail, so that the client
// commands build there too.
package linux
