ARG BASE=python:3.15-slim
# buildah needs this declaration, and without a value it would clear the variable in some releases of BuildKit.
ARG TARGETARCH=${TARGETARCH}

FROM ${BASE} AS build
RUN python3 -m venv --without-pip /opt/neurond
COPY pyproject.toml README.md /source/
COPY client /source/client
COPY models /source/models
COPY protos /source/protos
COPY server /source/server
RUN python3 -m pip --python /opt/neurond/bin/python install --no-cache-dir "/source[s3]"

# Numba's cache is keyed by CPU, so the kernels target a CPU architecture level instead of the build machine.
# "x86-64-v3" requires AVX2 and "x86-64-v4" requires AVX-512. Both abort LLVM on Arm.
FROM ${BASE} AS base-amd64
ARG CPU=x86-64-v3
ENV NUMBA_CPU_NAME=${CPU}

FROM ${BASE} AS base-arm64
ARG CPU=generic
ENV NUMBA_CPU_NAME=${CPU}

FROM base-${TARGETARCH:-amd64}
ENV PATH=/opt/neurond/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/kernels \
    NUMBA_CPU_FEATURES="" \
    XDG_CACHE_HOME=/tmp \
    NEUROND_HOST=0.0.0.0 \
    NEUROND_HTTP_PORT=8080 \
    NEUROND_STORE=/data
COPY --from=build /opt/neurond /opt/neurond
# Compile in this stage: the cache is also keyed by the source files' modification times, which COPY may round.
RUN python -c "from neurond_models.training import warmup; warmup.warm_training_kernels()" \
    && chmod -R a+rX /opt/kernels \
    && install -d -o 10001 -g 0 -m 770 /data
USER 10001:0
VOLUME /data
EXPOSE 50051 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-m", "neurond_server.probe"]
ENTRYPOINT ["neurond"]
CMD ["serve"]
