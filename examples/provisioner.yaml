# The kinds of Karpenter before v0.32. plan reads them as they are, and convert rewrites them as v1.
#   berth convert -f examples/provisioner.yaml
apiVersion: karpenter.sh/v1alpha5
kind: Provisioner
metadata:
  name: batch
spec:
  providerRef:
    name: batch
  requirements:
    - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
    - {key: karpenter.k8s.aws/instance-family, operator: In, values: [c6a, c6i]}
  kubeletConfiguration:
    maxPods: 30
  limits:
    resources: {cpu: 500}
  ttlSecondsAfterEmpty: 60
---
apiVersion: karpenter.k8s.aws/v1alpha1
kind: AWSNodeTemplate
metadata:
  name: batch
spec:
  amiFamily: Bottlerocket
  instanceProfile: my-cluster-node
  subnetSelector:
    Name: private-a,private-b
  securityGroupSelector:
    karpenter.sh/discovery: my-cluster
