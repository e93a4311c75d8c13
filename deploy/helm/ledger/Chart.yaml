apiVersion: v2
name: ledger
description: Removes the hostPort rules of dead pods, on every node
type: application
version: 0.3.0
appVersion: 0.3.0
keywords: [cni, hostport, portmap]
