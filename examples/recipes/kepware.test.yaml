cases:
  - name: each tag has its own time and quality
    input:
      - topic: iotgateway
        payload:
          timestamp: 1767225601000
          values:
            - { id: Packing.Sealer.JawTemp, v: 164.25, q: true, t: 1767225600250 }
            - { id: Packing.Sealer.Recipe, v: "007", q: true, t: 1767225600500 }
            - { id: Packing.Scale.Weight, v: 0, q: false, t: 1767225600750 }
    expect:
      local:
        - topic: signals/Packing.Sealer.JawTemp
          body: { samples: [{ value: 164.25, quality: GOOD, sourceTs: "2026-01-01T00:00:00.25Z" }] }
        - topic: signals/Packing.Sealer.Recipe
          body: { samples: [{ value: "007", quality: GOOD }] }
        - topic: signals/Packing.Scale.Weight
          body: { samples: [{ value: 0, quality: BAD, sourceTs: "2026-01-01T00:00:00.75Z" }] }
