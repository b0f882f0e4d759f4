apiVersion: v2
name: nodemend
description: Heals broken Kubernetes nodes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
