# What scripts/test-deploy needs beside the main environment and Debian's Prometheus.
name: bevserve-deploy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - kubernetes-helm=4.2
  - kubernetes-server=1.34
  - kubernetes-client=1.34
  - etcd=3.4
  - docker-compose=5.5
