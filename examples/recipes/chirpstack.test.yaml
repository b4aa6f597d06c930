cases:
  - name: decoded readings become signals of their device
    input:
      - topic: application/yard/device/70b3d57ed0001a2b/event/up
        payload:
          time: "2026-01-01T00:00:00.125000417+00:00"
          deviceInfo: { deviceName: Silo 2, devEui: 70b3d57ed0001a2b }
          fPort: 2
          data: AcIOEA==
          object: { level: 45.0, battery: { volts: 3.6 } }
          rxInfo: [{ rssi: -97, snr: 6.5 }]
      - topic: application/yard/device/70b3d57ed0001a2b/event/up
        payload: { time: "2026-01-01T00:00:05+00:00", deviceInfo: { devEui: 70b3d57ed0001a2b }, fPort: 0 }
    expect:
      local:
        - topic: signals/70b3d57ed0001a2b/object.level
          body: { samples: [{ value: 45, quality: GOOD, sourceTs: "2026-01-01T00:00:00.125Z" }] }
        - { topic: signals/70b3d57ed0001a2b/object.battery.volts, body: { samples: [{ value: 3.6 }] } }
