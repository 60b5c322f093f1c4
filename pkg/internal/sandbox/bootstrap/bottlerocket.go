package bootstrap

import (
	"fmt"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"
)

type bottlerocketSettings struct {
	Settings struct {
		Kubernetes struct {
			ClusterName    string              `toml:"cluster-name"`
			APIServer      string              `toml:"api-server"`
			Certificate    string              `toml:"cluster-certificate"`
			MaxPods        int                 `toml:"max-pods"`
			Labels         map[string]string   `toml:"node-labels"`
			Taints         map[string][]string `toml:"node-taints"`
			KubeReserved   map[string]string   `toml:"kube-reserved"`
			SystemReserved map[string]string   `toml:"system-reserved"`
			EvictionHard   map[string]string   `toml:"eviction-hard"`
		}
		BootstrapCommands map[string]struct{ Commands [][]string } `toml:"bootstrap-commands"`
	}
}

func (c *Config) readBottlerocket(text string) error {
	var file bottlerocketSettings
	if err := toml.Unmarshal([]byte(text), &file); err != nil {
		return fmt.Errorf("the user data is neither MIME, a script, a NodeConfig nor Bottlerocket's TOML: %w", err)
	}
	k := file.Settings.Kubernetes
	c.Family = Bottlerocket
	c.ClusterName, c.Endpoint, c.CA, c.MaxPods = k.ClusterName, k.APIServer, k.Certificate, k.MaxPods
	c.KubeReserved, c.SystemReserved, c.EvictionHard = k.KubeReserved, k.SystemReserved, k.EvictionHard
	maps.Copy(c.Labels, k.Labels)
	for _, key := range slices.Sorted(maps.Keys(k.Taints)) {
		for _, valueAndEffect := range k.Taints[key] {
			taints, err := parseTaints(key + "=" + valueAndEffect)
			if err != nil {
				return err
			}
			c.Taints = append(c.Taints, taints...)
		}
	}
	for _, step := range file.Settings.BootstrapCommands {
		for _, command := range step.Commands {
			c.RAID0 = c.RAID0 || slices.Contains(command, "ephemeral-storage") && slices.Contains(command, "bind")
		}
	}
	return nil
}
