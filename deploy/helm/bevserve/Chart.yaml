apiVersion: v2
name: bevserve
description: Bird's-eye-view grids from multi-camera frames, over gRPC
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # for the pre-stop sleep
