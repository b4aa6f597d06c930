cases:
  - name: each field of each data set has its own time and status
    input:
      - topic: opcua/json/data/press-4/process
        payload:
          MessageId: "81"
          MessageType: ua-data
          PublisherId: press-4
          Messages:
            - { DataSetWriterId: 1, MessageType: ua-keepalive }
            - DataSetWriterId: 2
              MessageType: ua-keyframe
              Status: { Code: 1073741824 }
              Payload:
                RamForce: { Value: 812.5, SourceTimestamp: "2026-01-01T00:00:00.5000001Z" }
                OilTemp: { Value: 20, Status: { Code: 2150694912 }, SourceTimestamp: "2026-01-01T00:00:00Z" }
                Stroke: { Status: { Code: 2150694912 } }
    expect:
      local:
        - topic: signals/press-4/RamForce
          body: { samples: [{ value: 812.5, quality: GOOD, sourceTs: "2026-01-01T00:00:00.5Z" }] }
        - { topic: signals/press-4/OilTemp, body: { samples: [{ value: 20, quality: BAD }] } }
        - { topic: signals/press-4/Stroke, body: { samples: [{ quality: BAD }] } }
