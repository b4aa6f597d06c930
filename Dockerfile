FROM rust:1.100-bookworm AS build
# The cargo features, in place of the default ones.
ARG EDGECOMMONS_FEATURES
WORKDIR /source
COPY . .
RUN cargo build --locked --release ${EDGECOMMONS_FEATURES:+--no-default-features --features "$EDGECOMMONS_FEATURES"} \
    && strip target/release/telemetry-processor \
    && mkdir /data

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /source/target/release/telemetry-processor /usr/local/bin/telemetry-processor
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
# State, buffers and files with relative paths all go here.
WORKDIR /data
VOLUME /data
EXPOSE 8081 9090
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["/usr/local/bin/telemetry-processor", "probe"]
ENTRYPOINT ["/usr/local/bin/telemetry-processor"]
CMD ["--health", "-c", "FILE", "/etc/edgecommons/config.json"]
