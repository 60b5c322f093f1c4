// Package cloud is what berth asks of a cloud provider. Package cloudtest checks an implementation against it.
package cloud

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/apis/awsv1"
	v1 "github.com/berth-autoscaler/berth/pkg/apis/v1"
	"github.com/berth-autoscaler/berth/pkg/catalog"
)

// The kinds of failure that callers tell apart, with errors.Is. The provider's own words are wrapped beside them.
var (
	// ErrNoCapacity means that the allowed offerings ran out, or met a quota. The catalog now marks them unavailable.
	ErrNoCapacity = errors.New("no capacity")
	// ErrConfiguration means that a person must mend the class, the account or the permissions.
	ErrConfiguration = errors.New("configuration")
	// ErrRetry means that nothing was launched and that a newly prepared request may succeed shortly.
	ErrRetry = errors.New("not ready yet")
	// ErrNotFound means that the cloud does not list the instance. A new instance may simply not be listed yet.
	ErrNotFound = errors.New("instance not found")
)

// Provider launches, finds and ends instances. It is safe for concurrent use and runs no goroutine between calls.
type Provider interface {
	// Catalog lists what a ready class can launch. It returns the same pointer until something in it changes.
	Catalog(ctx context.Context, class *awsv1.EC2NodeClass) (*catalog.Catalog, error)

	// Prepare groups claims of one class into as few requests as it can, and launches nothing.
	// Each claim is in one request or has an error, by name.
	Prepare(ctx context.Context, class *awsv1.EC2NodeClass, claims []*v1.NodeClaim) ([]Request, map[string]error)
	// Launch sends a request. However often it is called, by whichever process, each member gets at most one
	// instance, and always the same one. An error means that the result is unknown: send the same request again.
	Launch(ctx context.Context, class *awsv1.EC2NodeClass, request Request) (Outcome, error)

	// Get reads one instance from the cloud, never from a cache.
	Get(ctx context.Context, providerID string) (Instance, error)
	// List returns this cluster's instances that are not terminated: all of them, or an error.
	List(ctx context.Context) ([]Instance, error)
	// Terminate starts to end an instance. It is no error if the instance is ending or has ended, and ErrNotFound if
	// the cloud does not know it: it is long gone, or too new.
	Terminate(ctx context.Context, providerID string) error
	// Tag names an instance after its claim and its node.
	Tag(ctx context.Context, providerID, claimName, nodeName string) error

	// Drift gives the reason why a claim's instance no longer agrees with its class's status, or "".
	Drift(ctx context.Context, class *awsv1.EC2NodeClass, claim *v1.NodeClaim) (string, error)
	// LikelyCause words why an instance died or never joined the cluster, and what to check.
	LikelyCause(class *awsv1.EC2NodeClass, instance Instance) string
}

// Request is one idempotent launch. The caller stores it on every member before it is sent.
type Request struct {
	// Token is unique to this attempt, and is a tag on every instance that it launches.
	Token string `json:"token"`
	// Members are the names of the claims, sorted.
	Members []string `json:"members"`
	// Payload is all that the provider needs to send the very same request again, in a compact form of its own.
	Payload string `json:"payload"`
}

// Outcome is the certain result of a request. Each member is in exactly one of the maps.
type Outcome struct {
	Launched map[string]Instance
	Failed   map[string]error
}

// State is how far an instance is through its life.
type State string

// The states of an instance.
const (
	Pending      State = "pending"
	Running      State = "running"
	Stopped      State = "stopped"
	ShuttingDown State = "shutting-down"
	Terminated   State = "terminated"
)

// Instance is a machine that berth or Karpenter launched for this cluster.
type Instance struct {
	ProviderID   string
	InstanceType string
	Zone         string
	CapacityType string
	ImageID      string
	State        State
	// StateReason is the cloud's account of why the instance stopped or ended.
	StateReason string
	LaunchTime  time.Time
	NodePool    string
	// Token is that of the request that launched it, or empty if berth did not.
	Token string

	// The fields below are filled by Launch alone, and belong on the claim.
	Labels      map[string]string
	Annotations map[string]string
	Capacity    corev1.ResourceList
	Allocatable corev1.ResourceList
}
