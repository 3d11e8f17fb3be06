apiVersion: v2
name: noderepair
description: Finds broken Kubernetes nodes, and drains, reboots, fences or replaces them
type: application
version: 0.2.0
appVersion: 0.2.0
