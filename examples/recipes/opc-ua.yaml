messaging:
  local: { host: 127.0.0.1, port: 1883, clientId: opc-ua }
component:
  instances:
    - id: opc-ua
      subscribe: [opcua/json/data/#]
      pipeline:
        - split: { path: Messages, keep: [PublisherId] }
        - filter: { field: Payload, op: exists }
        - toSignals:
            each: Payload
            value: Value
            quality: Status
            goodQuality: [null, 0]
            time: SourceTimestamp
            device: PublisherId
      target: local
      publish: { topic: "signals/{identity.device}/{signal.id}" }
