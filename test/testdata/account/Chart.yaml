apiVersion: v2
name: account
description: Owns the service account, as Karpenter's release does
version: 0.0.0
