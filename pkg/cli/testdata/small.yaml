# One right plan: web-0 fills the node that exists, the others need one small node, and restore lacks its claim.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements: []
---
apiVersion: v1
kind: Node
metadata: {name: static}
status:
  capacity: {cpu: 1, memory: 2Gi, pods: 10}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  template:
    spec:
      containers: [{name: web, resources: {requests: {cpu: 900m, memory: 1Gi}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: restore, namespace: shop}
spec:
  containers: [{name: restore}]
  volumes: [{name: backup, persistentVolumeClaim: {claimName: backup}}]
