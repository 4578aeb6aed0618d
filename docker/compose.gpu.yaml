# Put this over compose.yaml on a host with the NVIDIA Container Toolkit.
services:
  bevserve:
    command: [--backend=cuda, --gpus=all, --config=/models/models.yaml]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: ${BEVSERVE_GPUS:-1}
              capabilities: [gpu, compute, utility, video]
