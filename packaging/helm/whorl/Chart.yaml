apiVersion: v2
name: whorl
description: Keeps each Node's labels true while its networks and GPUs change
type: application
version: 0.1.0
appVersion: "0.1.0"
