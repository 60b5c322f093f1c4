package instancetype

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/berth-autoscaler/berth/pkg/internal/core/requirements"
)

// CNIContainer is the name of the VPC CNI's container, whatever its DaemonSet is called.
const CNIContainer = "aws-node"

const (
	envCustomNetworking = "AWS_VPC_K8S_CNI_CUSTOM_NETWORK_CFG"
	envTrunk            = "ENABLE_POD_ENI"
	envPrefixes         = "ENABLE_PREFIX_DELEGATION"
	envMaxENIs          = "MAX_ENI"
)

// CNI is how the VPC CNI gives pods their addresses. The zero value is its default.
type CNI struct {
	// CustomNetworking gives pods no addresses of the primary interface.
	CustomNetworking bool
	// Trunk takes an interface for pods with security groups, on the types that support it.
	Trunk bool
	// Prefixes makes each of an interface's addresses 16, on Nitro types.
	Prefixes bool
	// MaxENIs, if above 0, is the most interfaces that a node gets.
	MaxENIs int
}

// IsCNISetting reports whether ReadCNI reads a variable of the CNIContainer.
func IsCNISetting(env corev1.EnvVar) bool {
	return slices.Contains([]string{envCustomNetworking, envTrunk, envPrefixes, envMaxENIs}, env.Name)
}

// ReadCNI finds the VPC CNI among a cluster's DaemonSets. If it runs with different settings on different nodes, or
// only on some, the result is safe for all of them: it counts every interface that is lost, and prefixes only if all
// nodes get them.
func ReadCNI(sets []*appsv1.DaemonSet) CNI {
	var cni CNI
	allHavePrefixes := true
	for _, set := range sets {
		spec := &set.Spec.Template.Spec
		at := slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == CNIContainer })
		if at < 0 || set.DeletionTimestamp != nil {
			continue
		}
		// Other network plugins turn it off with a selector that no node meets.
		general := selectsAnyLinuxNode(spec)
		if !general && set.Status.ObservedGeneration > 0 && set.Status.DesiredNumberScheduled == 0 {
			continue
		}
		env := map[string]string{}
		for _, variable := range spec.Containers[at].Env {
			env[variable.Name] = variable.Value
		}
		on := func(name string) bool {
			value, _ := strconv.ParseBool(env[name]) // the plugin too takes anything else for its default
			return value
		}
		cni.CustomNetworking = cni.CustomNetworking || on(envCustomNetworking)
		cni.Trunk = cni.Trunk || on(envTrunk)
		cni.Prefixes, allHavePrefixes = cni.Prefixes || general, allHavePrefixes && on(envPrefixes)
		if most, _ := strconv.Atoi(env[envMaxENIs]); most > 0 && (cni.MaxENIs == 0 || most < cni.MaxENIs) {
			cni.MaxENIs = most
		}
	}
	cni.Prefixes = cni.Prefixes && allHavePrefixes
	return cni
}

func selectsAnyLinuxNode(spec *corev1.PodSpec) bool {
	plain := map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64"}
	node := requirements.Labels{Values: plain, Aliases: requirements.StandardAliases()}
	return requirements.MatchAll(requirements.OfPod(spec), node)
}
