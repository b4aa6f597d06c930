cases:
  - name: nested readings become signals at the device's local time
    input:
      - topic: tele/compressor/SENSOR
        payload:
          Time: "2026-01-01T01:00:00"
          ENERGY: { Total: 412.906, Power: 1840 }
          DS18B20: { Temperature: null }
          TempUnit: C
    expect:
      local:
        - topic: signals/compressor/ENERGY.Total
          body: { samples: [{ value: 412.906, quality: GOOD, sourceTs: "2026-01-01T00:00:00Z" }] }
        - { topic: signals/compressor/ENERGY.Power, body: { samples: [{ value: 1840 }] } }
        - { topic: signals/compressor/DS18B20.Temperature, body: { samples: [{ quality: BAD }] } }
        - { topic: signals/compressor/TempUnit, body: { samples: [{ value: C }] } }
