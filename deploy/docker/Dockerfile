# From the repository's root:  docker build -f deploy/docker/Dockerfile --target server -t wearfair .
# The target `client` leaves out all that only a server or a simulation needs.

FROM python:3.11-slim AS build
RUN pip install --no-cache-dir uv==0.13.17 && uv venv /opt/wearfair
ENV VIRTUAL_ENV=/opt/wearfair UV_TORCH_BACKEND=cpu UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml README.md deploy/phone-requirements.txt ./
COPY wearfair wearfair

FROM build AS build-server
RUN uv pip install .

FROM build AS build-client
RUN uv pip install -r phone-requirements.txt && uv pip install --no-deps 'flwr>=1.42,<1.43' .

FROM python:3.11-slim AS base
RUN useradd --uid 10001 --create-home wearfair && install -d -o wearfair -m 0700 /data
ENV PATH=/opt/wearfair/bin:$PATH NUMBA_CACHE_DIR=/data/.cache MPLCONFIGDIR=/data/.cache
USER 10001
WORKDIR /data
ENTRYPOINT ["wearfair"]

FROM base AS client
COPY --from=build-client /opt/wearfair /opt/wearfair
CMD ["client", "kit", "--data", "samples.csv"]

FROM base AS server
COPY --from=build-server /opt/wearfair /opt/wearfair
EXPOSE 9092
CMD ["server", "study", "--listen", "0.0.0.0:9092"]
