apiVersion: v2
name: berth-crd
description: The custom resource definitions of berth, which stay when the chart is uninstalled
type: application
# `make release` stamps both versions.
version: 0.0.0
appVersion: devel
