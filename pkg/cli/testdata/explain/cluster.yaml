# One pod for each kind of answer.
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-family, operator: In, values: [m5, m5n]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: Lt, values: ["9"]}
        - {key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a, us-east-1b]}
---
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: gpu}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: gpu}
      requirements: []
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: gpu}
spec:
  role: node
  amiSelectorTerms: [{alias: al2023@latest}]
  subnetSelectorTerms: [{tags: {team: gpu}}]
  securityGroupSelectorTerms: [{tags: {team: gpu}}]
status:
  conditions:
    - {type: Ready, status: "False", reason: SubnetsNotFound, message: no subnet matches, lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  labels:
    karpenter.sh/nodepool: general
    karpenter.sh/initialized: "true"
    karpenter.sh/capacity-type: on-demand
    node.kubernetes.io/instance-type: m5n.large
    topology.kubernetes.io/zone: us-east-1a
status:
  allocatable: {cpu: 1930m, memory: 6Gi, pods: "29"}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: db
  annotations: {karpenter.sh/do-not-disrupt: "true"}
spec:
  nodeName: node-1
  containers: [{name: db, image: db, resources: {requests: {cpu: 1500m, memory: 5Gi}}}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
status: {phase: Pending}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: gp3, volumeName: pv-data, accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pv-data}
spec:
  storageClassName: gp3
  accessModes: [ReadWriteOnce]
  capacity: {storage: 10Gi}
  csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.kubernetes.io/zone, operator: In, values: [us-east-1a]}]}]}}
---
apiVersion: v1
kind: Event
metadata: {name: db.1}
involvedObject: {kind: Pod, name: db}
type: Warning
reason: FailedAttachVolume
message: "AttachVolume.Attach failed for volume \"pv-data\" :\nUnauthorizedOperation: You are not authorized\e[2J"
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: index, namespace: search}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: index}}
  template:
    metadata: {labels: {app: index}}
    spec:
      containers: [{name: index, image: index, resources: {requests: {cpu: "4", memory: 48Gi}}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: gp3, accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: gp3}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [us-east-1b]}]}]
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  nodeSelector: {topology.kubernetes.io/zone: us-east-1a}
  containers: [{name: web, image: web, resources: {requests: {cpu: "3", memory: 10Gi}}}]
