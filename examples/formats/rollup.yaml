# Sparkplug, EdgeX and UMH through one rollup into the same Parquet columns. See docs/formats.md.
messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: telemetry-processor }

component:
  instances:
    - { id: sparkplug, subscribe: ["spBv1.0/#"], decode: sparkplug, target: "route:rollup" }
    - { id: umh, subscribe: ["umh/v1/#"], decode: umh, target: "route:rollup" }
    - id: edgex
      subscribe: ["edgex/events/#"]
      decode: edgex
      pipeline:
        - toSignals: { time: { path: $meta.origin, format: ns }, device: $meta.deviceName }
      target: route:rollup

    - id: rollup
      pipeline:
        - filter: { quality: GOOD }
        - aggregate: { window: 1m, fn: [avg, min, max, count] }
      target: stream:rollups

streaming:
  streams:
    - name: rollups
      sink:
        type: file
        dir: data/rollups
        rows:
          columns:
            - { name: system, path: identity.component }
            - { name: source, path: identity.path }
            - { name: signal, path: signal.id }
            - { name: startMs, path: window.startMs, type: long }
            - { name: avg, path: agg.avg, type: double }
            - { name: min, path: agg.min, type: double }
            - { name: max, path: agg.max, type: double }
            - { name: count, path: agg.count, type: long }
