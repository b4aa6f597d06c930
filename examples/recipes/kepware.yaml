messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: kepware }
component:
  instances:
    - id: kepware
      subscribe: [iotgateway]
      pipeline:
        - toSignals: { each: values, id: id, value: v, quality: q, time: t }
      target: local
      publish: { topic: "signals/{signal.id}" }
