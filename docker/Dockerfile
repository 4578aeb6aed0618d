# From the top folder: docker build -f docker/Dockerfile --target slim -t bevserve .
# Any image of Debian or Ubuntu will do as the base. CUDA comes from the host's driver and from here.
ARG BASE_IMAGE=debian:12-slim

FROM ${BASE_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl
COPY . /source
WORKDIR /source
# For the default GPU architectures, which docs/deployment.md lists.
RUN mkdir /opt/bevserve \
 && tar -xzf "$(scripts/package)" -C /opt/bevserve --strip-components=1 \
 && bash -c 'source scripts/lib/env.sh && python -m examples.demo.street /opt/bevserve/share/bevserve/street' \
 && rm -rf build dist /root/.cache

FROM ${BASE_IMAGE} AS torch-build
# TorchScript needs this version or an older one to have saved it, and AOTInductor this very one.
ARG TORCH=torch==2.11.0
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates g++ python3-pip
COPY --from=build /opt/bevserve /opt/bevserve
RUN PIP_NO_CACHE_DIR=1 /opt/bevserve/scripts/install-runtime torch "${TORCH}" numpy

FROM ${BASE_IMAGE} AS onnx-build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-pip
COPY --from=build /opt/bevserve /opt/bevserve
RUN PIP_NO_CACHE_DIR=1 /opt/bevserve/scripts/install-runtime onnx

# bevtools alone, for replay jobs.
FROM ${BASE_IMAGE} AS tools
COPY client/python /source
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
 && python3 -m venv /opt/bevtools \
 && /opt/bevtools/bin/pip install --no-cache-dir '/source[mcap,parquet]' \
 && rm -rf /var/lib/apt/lists
ENV PATH=/opt/bevtools/bin:${PATH}
USER 65532:65532
ENTRYPOINT ["bevtools"]

FROM ${BASE_IMAGE} AS server
COPY --from=build /opt/bevserve /opt/bevserve
COPY docker/healthcheck /opt/bevserve/bin/healthcheck
# `video` brings the driver's library for JPEG and NVDEC. Inside a container, loopback is no use.
# GKE mounts the driver's libraries in /usr/local/nvidia/lib64, and does not tell the loader. The
# programs' run path is a DT_RPATH, which is searched first, so they keep their own libraries.
ENV PATH=/opt/bevserve/bin:${PATH} \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility,video \
    BEVSERVE_LISTEN=0.0.0.0:50051 \
    BEVSERVE_METRICS_LISTEN=0.0.0.0:9464
USER 65532:65532
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m CMD ["healthcheck"]
ENTRYPOINT ["bevserve"]

# Adds LibTorch, for networks on the GPU.
FROM server AS torch
COPY --from=torch-build /opt/bevserve/runtimes/torch/nvidia /opt/bevserve/runtimes/torch/nvidia
COPY --from=torch-build /opt/bevserve/runtimes/torch/torch/lib /opt/bevserve/runtimes/torch/torch/lib
COPY --from=torch-build /opt/bevserve/lib/libbevserve_torch.so /opt/bevserve/lib/

# Adds ONNX Runtime's GPU build.
FROM server AS onnx
COPY --from=onnx-build /opt/bevserve/runtimes/onnx /opt/bevserve/runtimes/onnx

# Tensors, the colour encoder, and ONNX on the CPU. It is last, and so the default.
FROM server AS slim
