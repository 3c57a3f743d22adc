# docker build -t conceptlens .                              for a CPU
# docker build -t conceptlens:cuda --build-arg EXTRA=cuda .  adds NVIDIA's libraries
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ARG EXTRA=
COPY . /source
RUN python3 -m venv /opt/conceptlens \
    && /opt/conceptlens/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
        "/source${EXTRA:+[$EXTRA]}"

FROM ${BASE}
COPY --from=build /opt/conceptlens /opt/conceptlens
RUN apt-get update && apt-get install -y --no-install-recommends fonts-dejavu-core fonts-wqy-microhei \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 conceptlens
ENV PATH=/opt/conceptlens/bin:/usr/local/bin:/usr/bin:/bin NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Google Kubernetes Engine mounts the driver there.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 CONCEPTLENS_CONTAINER=true
USER 10001
WORKDIR /home/conceptlens
EXPOSE 3000
HEALTHCHECK --start-period=60s CMD ["python", "-m", "conceptlens.server.probe"]
ENTRYPOINT ["conceptlens", "serve", "--host", "0.0.0.0"]
