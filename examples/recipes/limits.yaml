messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: limits }
component:
  instances:
    - id: too-hot
      subscribe: [sensors/+/temperature]
      key: $topic[1]
      scriptsDir: examples/recipes
      pipeline:
        - lookup: { file: limits.csv, into: asset, onMissing: error }
        - script: |
            if body.asset.limit == () { throw `${body.asset.name} has no limit in limits.csv` }
            if body.celsius != () { body.excess = body.celsius - body.asset.limit }
            body
        - alarm:
            when: { field: excess, op: gt, value: 0 }
            clear: { field: excess, op: lt, value: -5 }
            for: 30s
      target: local
      publish: { topic: "alarms/{$topic[1]}/too-hot", encode: body }
