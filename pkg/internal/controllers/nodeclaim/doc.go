// Package nodeclaim takes a NodeClaim from its creation to a working node: it launches the instance, registers and
// initialises the node, gives up on what does not come up, and collects what is left over on either side.
// It ends a claim only by deleting it.
package nodeclaim

// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims;nodeclaims/status,verbs=patch
// +kubebuilder:rbac:groups=karpenter.sh,resources=nodeclaims/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=nodes,verbs=patch;delete
