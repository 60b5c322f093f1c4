// Package marks names the annotations and taints that berth stores on objects, and reads and writes their values.
// They outlive the process that wrote them, so every release must read what earlier ones wrote.
package marks

const (
	// HoldTaint keeps a new node for the pods planned for it. Its value is the name of the node's claim.
	HoldTaint = "berth.sh/hold"
	// Cordoned is on a Node for as long as its cordon is berth's own.
	Cordoned = "berth.sh/cordoned"
	// Plan, on a NodeClaim, holds an encoded Intent.
	Plan = "berth.sh/plan"
	// LocalStorage, on a NodePool, lists the storage classes whose volumes its nodes bring with them.
	LocalStorage = "berth.sh/local-storage"
)
