package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/berth-autoscaler/berth/pkg/apis/crds"
	"github.com/berth-autoscaler/berth/pkg/internal/sandbox/controlplane"
)

// createAll creates each document's object on the server, and then gives it the status that is written.
func createAll(t *testing.T, c client.Client, documents string) {
	t.Helper()
	for text := range strings.SplitSeq(documents, "\n---\n") {
		object := &unstructured.Unstructured{}
		err := yaml.Unmarshal([]byte(text), object)
		status := object.Object["status"]
		if err == nil {
			err = c.Create(t.Context(), object, client.FieldValidation("Strict"))
		}
		if object.Object["status"] = status; err == nil && status != nil {
			err = c.Status().Update(t.Context(), object)
		}
		if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
	}
}

const liveExtras = `{apiVersion: v1, kind: Pod, metadata: {name: secretive, namespace: shop},
  spec: {containers: [{name: a, image: a, env: [{name: PASSWORD, value: hunter2}], resources: {limits: {cpu: 1}}}]}}
---
{apiVersion: karpenter.sh/v1, kind: NodeClaim, metadata: {name: gpu-1, labels: {karpenter.sh/nodepool: gpu}},
  spec: {requirements: [], taints: [{key: gpu, effect: NoSchedule}], nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}},
  status: {providerID: "aws:///us-east-1a/i-1"}}`

func TestLiveCluster(t *testing.T) {
	cp := controlplane.ForTest(t, controlplane.Options{CRDs: crds.Owned()})
	c := lo.Must(client.New(cp.Config, client.Options{}))
	shop, pools := string(lo.Must(os.ReadFile("../../examples/shop.yaml"))), string(lo.Must(os.ReadFile("../../examples/nodepools.yaml")))
	createAll(t, c, strings.Join([]string{"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}", shop, pools, liveExtras}, "\n---\n"))
	cluster := " --kubeconfig " + cp.Kubeconfig
	live := planOf(t, "", "--live"+cluster)
	if len(live.Nodes) == 0 || len(live.Warnings) > 0 {
		t.Fatalf("got %+v", live)
	}

	t.Run("a snapshot replays to the same plan", func(t *testing.T) {
		saved := mustBerth(t, "", "snapshot"+cluster)
		if strings.Contains(saved, "hunter2") {
			t.Error("the snapshot holds an environment value")
		}
		if diff := cmp.Diff(live, planOf(t, saved, "-f -")); diff != "" {
			t.Errorf("(-live +replayed):\n%s", diff)
		}
	})
	t.Run("applying what is there changes nothing", func(t *testing.T) {
		if diff := cmp.Diff(live, planOf(t, shop+"---\n"+pools, "--live -f -"+cluster)); diff != "" {
			t.Errorf("(-live +applied):\n%s", diff)
		}
	})
	t.Run("a change shows its cost and its drift", func(t *testing.T) {
		changed := strings.Replace(shop, "replicas: 12", "replicas: 30", 1) + "---\n" + strings.Replace(pools, "effect: NoSchedule", "effect: NoExecute", 1)
		p := planOf(t, changed, "--live -f -"+cluster)
		if p.CostPerHour <= live.CostPerHour || len(p.Drifted) != 1 || p.Drifted[0].Name != "gpu-1" {
			t.Errorf("cost went from %v to %v; drifted: %v", live.CostPerHour, p.CostPerHour, p.Drifted)
		}
	})
	t.Run("a user who may not list gets no partial plan", func(t *testing.T) {
		if o := berth(t, "", "plan --live --as nobody"+cluster); o.status != 1 || o.stdout != "" || !strings.Contains(o.stderr, "forbidden") {
			t.Errorf("got %+v", o)
		}
	})
	t.Run("the server accepts what convert prints", func(t *testing.T) {
		createAll(t, c, mustBerth(t, "", "convert -f ../../examples/provisioner.yaml"))
	})
}
