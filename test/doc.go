// Package test holds the end-to-end tests. Each runs the built berth binary in a sandbox of its own, acts as a user
// would, and counts what EC2 was asked to launch. harness_test.go says how to write one.
package test
