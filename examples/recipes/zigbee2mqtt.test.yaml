cases:
  - name: only device states become signals
    input:
      - { topic: zigbee2mqtt/bridge/state, payload: { state: online } }
      - { topic: zigbee2mqtt/cold_room/availability, payload: { state: online } }
      - { topic: zigbee2mqtt/cold_room, payload: { temperature: 3.8, contact: false, update: { state: idle } } }
    expect:
      local:
        - { topic: signals/cold_room/temperature, body: { samples: [{ value: 3.8, quality: GOOD }] } }
        - { topic: signals/cold_room/contact, body: { samples: [{ value: false, quality: GOOD }] } }
        - { topic: signals/cold_room/update.state, body: { samples: [{ value: idle }] } }
