messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: tasmota }
component:
  instances:
    - id: tasmota
      subscribe: [tele/+/SENSOR]
      timeZone: Europe/Berlin
      pipeline:
        - toSignals: { time: Time, device: "$topic[1]" }
      target: local
      publish: { topic: "signals/{identity.device}/{signal.id}" }
