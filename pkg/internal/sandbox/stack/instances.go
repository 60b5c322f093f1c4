package stack

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth-autoscaler/berth/pkg/internal/sandbox/awssim"
	"github.com/berth-autoscaler/berth/pkg/internal/sandbox/nodesim"
)

func (s *Stack) boot(instance awssim.Instance) {
	if instance.CannotJoin != "" {
		return
	}
	s.Nodes.Boot(nodesim.Machine{
		InstanceID: instance.ID, NodeName: instance.PrivateDNSName, Address: instance.PrivateIP,
		Zone: instance.Zone, ZoneID: instance.ZoneID, Type: instance.Type, UserData: instance.UserData,
		Disks: len(instance.BlockDevices), DataDiskGiB: dataDiskGiB(instance), EFAInterfaces: instance.EFAInterfaces,
	})
}

// dataDiskGiB is the size of the device on which the instance's image keeps the kubelet's files.
func dataDiskGiB(instance awssim.Instance) int {
	devices := []string{"/dev/xvda", "/dev/sda1"}
	if instance.ImageFamily == "bottlerocket" {
		devices = []string{"/dev/xvdb"}
	}
	for _, disk := range instance.BlockDevices {
		if slices.Contains(devices, disk.Name) {
			return disk.SizeGiB
		}
	}
	return 0
}

func (s *Stack) shutDown(instance awssim.Instance) {
	s.Nodes.ShutDown(instance.ID)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving[instance.ID] = ""
}

// keepTime moves simulated AWS along, as it has no clock of its own, and tells the nodes when instances have ended.
func (s *Stack) keepTime(ctx context.Context) {
	for ticks := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		s.AWS.Tick()
		s.mu.Lock()
		leaving := maps.Clone(s.leaving)
		s.mu.Unlock()
		for id, known := range leaving {
			instance, _ := s.AWS.Instance(id)
			if state := instance.State(time.Now()); state != known {
				s.announce(id, state)
			}
		}
	}
}

func (s *Stack) announce(instanceID, state string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving[instanceID] = state
	switch state {
	case awssim.Stopped:
		s.Nodes.Stopped(instanceID)
	case awssim.Terminated:
		s.Nodes.Terminated(instanceID)
		delete(s.leaving, instanceID)
	}
}
