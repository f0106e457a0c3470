apiVersion: v2
name: caisson
description: A sandbox server for code that AI agents write, behind the E2B SDKs
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
