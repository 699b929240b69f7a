# From the repository's root:
#   docker build -f deploy/Dockerfile -t tracejury:0.2.0 .
#   docker build -f deploy/Dockerfile -t tracejury-sidecar:0.2.0 --target sidecar .
FROM python:3.11-slim AS build-sidecar
COPY . /source
RUN sh /source/deploy/install-sidecar.sh /opt/tracejury

FROM python:3.11-slim AS sidecar
COPY --from=build-sidecar /opt/tracejury /opt/tracejury
ENV PATH=/opt/tracejury/bin:$PATH
USER 10001
EXPOSE 4317 4318
ENTRYPOINT ["tracejury"]
CMD ["serve", "--role", "receiver"]

FROM python:3.11-slim AS build
RUN python -m venv /opt/tracejury
COPY . /source
RUN /opt/tracejury/bin/pip install --no-cache-dir --constraint /source/requirements.lock /source
# Masking one line fetches the name model and converts it.
RUN echo '{"text": "Hello"}' | XDG_CACHE_HOME=/opt/cache /opt/tracejury/bin/tracejury redact
# Add sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 for topics in other languages than English.
ARG TOPIC_MODELS=sentence-transformers/all-MiniLM-L6-v2
RUN XDG_CACHE_HOME=/opt/cache /opt/tracejury/bin/python -c \
    'import sys; from samplers.topics.encoder import Encoder; list(map(Encoder, sys.argv[1:]))' $TOPIC_MODELS

FROM python:3.11-slim
RUN useradd --uid 10001 tracejury && install -d -o 10001 -m 700 /data
COPY --from=build /opt/tracejury /opt/tracejury
COPY --from=build --chown=10001 /opt/cache /opt/cache
ENV PATH=/opt/tracejury/bin:$PATH XDG_CACHE_HOME=/opt/cache HF_HUB_OFFLINE=1
USER 10001
WORKDIR /data
EXPOSE 4317 4318
ENTRYPOINT ["tracejury"]
CMD ["serve"]
