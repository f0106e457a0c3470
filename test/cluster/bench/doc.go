// Package bench measures a cluster of plain processes: what a front adds to a call, and what one
// front and its database spend on 20,000 simulated sandboxes. "make bench-cluster" runs it.
//
// It is made of Go benchmarks so that it can use the tests' PostgreSQL and storage. Each runs once, and prints Markdown.
package bench
