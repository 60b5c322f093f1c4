apiVersion: v2
name: berth
description: A node-provisioning autoscaler for Kubernetes on AWS that serves Karpenter's API
type: application
# `make release` stamps both versions.
version: 0.0.0
appVersion: devel
# The admission policy needs 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [autoscaler, aws, karpenter, nodes]
