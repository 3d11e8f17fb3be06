# From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo dist \
    && cp target/*/release/noderepair /noderepair

# For provider.fenceAgent: docker build --target fence-agents. tini reaps what an agent leaves behind.
FROM debian:12-slim AS fence-agents
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates fence-agents ipmitool openssh-client python3-adal python3-azure snmp telnet tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home noderepair
COPY --from=build /noderepair /noderepair
COPY LICENSE /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["tini", "-s", "--", "/noderepair"]
CMD ["run", "--listen=0.0.0.0:8080"]

# The binary is static. It needs only the public roots, to verify providers.
FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /noderepair /noderepair
COPY LICENSE /
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/noderepair"]
CMD ["run", "--listen=0.0.0.0:8080"]
