FROM python:3.12-slim AS build
COPY . /source
RUN python -m venv /opt/klamm && /opt/klamm/bin/pip install --no-cache-dir '/source[registry,security,sql]'

# The jobs and a Spark to run them, for `docker build --target spark`.
FROM build AS build-spark
RUN /opt/klamm/bin/pip install --no-cache-dir '/source[delta,registry]'

FROM python:3.12-slim AS spark
RUN apt-get update && apt-get install --yes --no-install-recommends default-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build-spark /opt/klamm /opt/klamm
RUN useradd --uid 10001 --user-group --home-dir /data klamm && install -d -o klamm -g klamm /data
USER 10001:10001
WORKDIR /data
ENV PATH=/opt/klamm/bin:$PATH
ENTRYPOINT ["klamm", "spark"]

FROM python:3.12-slim
COPY --from=build /opt/klamm /opt/klamm
# A new named volume takes its owner from this directory.
RUN useradd --uid 10001 --user-group klamm && install -d -o klamm -g klamm /var/lib/klamm
# Other images keep their logs in these. A compose file may name any user for them.
RUN install -d -m 1777 /var/lib/kafka /var/lib/kafka/data /bitnami/kafka/data /kafka /kafka/data
USER 10001:10001
WORKDIR /var/lib/klamm
VOLUME /var/lib/klamm
ENV PATH=/opt/klamm/bin:$PATH

# As it stands, one standalone broker for `docker run -p 127.0.0.1:9092:9092`.
# These are the lowest defaults: a mounted file, KAFKA_* variables and --override all win.
ENV KLAMM_DEFAULT_LOG_DIR=/var/lib/klamm/data
ENV KLAMM_DEFAULT_LISTENERS=PLAINTEXT://0.0.0.0:9092
ENV KLAMM_DEFAULT_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092
# The console is off. docs/manual/docker.md has the variables for it and its login.
EXPOSE 9092
ENTRYPOINT ["klamm"]
CMD ["serve"]
