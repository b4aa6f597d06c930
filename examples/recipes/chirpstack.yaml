messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: chirpstack }
component:
  instances:
    - id: chirpstack
      subscribe: [application/+/device/+/event/up]
      pipeline:
        - toSignals: { fields: [object], time: time, device: deviceInfo.devEui }
      target: local
      publish: { topic: "signals/{identity.device}/{signal.id}" }
