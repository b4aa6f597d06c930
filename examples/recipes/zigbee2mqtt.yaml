messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: zigbee2mqtt }
component:
  instances:
    - id: zigbee2mqtt
      subscribe: [zigbee2mqtt/+]
      pipeline:
        - toSignals: { device: "$topic[1]" }
      target: local
      publish: { topic: "signals/{identity.device}/{signal.id}" }
