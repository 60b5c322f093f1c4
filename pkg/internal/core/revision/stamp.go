package revision

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/internal/core/marks"
)

// Reasons of the Drifted condition that lie in the pool, and the one that lies in the class's hash.
const (
	NodePoolDrifted     = "NodePoolDrifted"
	RequirementsDrifted = "RequirementsDrifted"
	NodeClassDrift      = "NodeClassDrift"
)

// superseded stands in for the hash of a claim that drifted before berth stamped it. It equals no real hash.
const superseded = "0"

// Stamp is an owner's hash, and the annotations that hold it on the owner and on its claims.
type Stamp struct {
	Hash                string
	hashKey, versionKey string
}

// OfPool returns a pool's stamp. A claim gets it when it is created.
func OfPool(pool *v1.NodePool) Stamp {
	return Stamp{Pool(pool), v1.AnnotationNodePoolHash, v1.AnnotationNodePoolHashVersion}
}

// OfClass returns a class's stamp. A claim gets it when its launch is prepared.
func OfClass(class *awsv1.EC2NodeClass) Stamp {
	return Stamp{Class(class), awsv1.AnnotationNodeClassHash, awsv1.AnnotationNodeClassHashVersion}
}

// Apply puts the stamp on an object, and reports whether that changed it.
func (s Stamp) Apply(object metav1.Object) bool {
	annotations := object.GetAnnotations()
	if annotations[s.hashKey] == s.Hash && annotations[s.versionKey] == Version {
		return false
	}
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[s.hashKey], annotations[s.versionKey] = s.Hash, Version
	object.SetAnnotations(annotations)
	return true
}

// Comparable reports whether a claim's hash was made the same way as the stamp.
func (s Stamp) Comparable(claim *v1.NodeClaim) bool {
	return claim.Annotations[s.versionKey] == Version && claim.Annotations[s.hashKey] != ""
}

// Differs reports whether the owner has changed since the claim was stamped.
func (s Stamp) Differs(claim *v1.NodeClaim) bool {
	return s.Comparable(claim) && claim.Annotations[s.hashKey] != s.Hash
}

// Convert stamps a claim whose hash is of another version, and reports whether it did. A claim that had drifted stays
// drifted. The owner must be stamped only after all its claims, because its old hash is the evidence for that.
func (s Stamp) Convert(claim *v1.NodeClaim, owner metav1.Object) bool {
	if s.Comparable(claim) {
		return false
	}
	if foreign(claim.Annotations[s.versionKey]) {
		claim.Annotations[marks.Adopted] = "true"
	}
	if s.hadDrifted(claim, owner.GetAnnotations()) {
		s.Hash = superseded
	}
	return s.Apply(claim)
}

func (s Stamp) hadDrifted(claim *v1.NodeClaim, owner map[string]string) bool {
	ours, theirs := claim.Annotations[s.hashKey], owner[s.hashKey]
	if ours != "" && theirs != "" && ours != theirs && claim.Annotations[s.versionKey] == owner[s.versionKey] {
		return true
	}
	drifted := meta.FindStatusCondition(claim.Status.Conditions, v1.ConditionDrifted)
	if drifted == nil || drifted.Status != metav1.ConditionTrue {
		return false
	}
	inPool := drifted.Reason == NodePoolDrifted || drifted.Reason == RequirementsDrifted
	return inPool == (s.hashKey == v1.AnnotationNodePoolHash)
}

// Adopted reports whether a claim bears, or once bore, Karpenter's hash version.
func Adopted(claim *v1.NodeClaim) bool {
	return claim.Annotations[marks.Adopted] == "true" ||
		foreign(claim.Annotations[v1.AnnotationNodePoolHashVersion]) ||
		foreign(claim.Annotations[awsv1.AnnotationNodeClassHashVersion])
}

func foreign(version string) bool {
	return version != "" && !strings.HasPrefix(version, versionPrefix)
}
