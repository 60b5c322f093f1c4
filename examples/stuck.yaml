# Pods that no node would help, each for another reason. berth launches nothing for them, and says why.
#   berth plan -f examples/shop.yaml -f examples/stuck.yaml
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed, namespace: search}
spec:
  replicas: 2
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      containers:
        - name: embed
          image: example.com/embed
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: v1
kind: Pod
metadata: {name: restore, namespace: shop}
spec:
  containers:
    - {name: restore, image: example.com/restore}
  volumes:
    - name: backup
      persistentVolumeClaim: {claimName: backup}
