cases:
  - name: each sensor has its own limit
    input:
      - { at: 0s, topic: sensors/oven/temperature, payload: { celsius: 180 } }
      - { at: 0s, topic: sensors/chiller/temperature, payload: { celsius: 9 } }
      - { at: 10s, topic: sensors/chiller/temperature, payload: { battery: 70 } }
      - { at: 1m, topic: sensors/chiller/temperature, payload: { celsius: 6 } }
      - { at: 2m, topic: sensors/chiller/temperature, payload: { celsius: 3 } }
      - { topic: sensors/kiln/temperature, payload: { celsius: 900 } }
      - { topic: sensors/dryer/temperature, payload: { celsius: 300 } }
    expect:
      local:
        - at: 30s
          topic: alarms/chiller/too-hot
          body: { alarm: { state: raised, value: { asset: { name: Glycol chiller } } } }
        - { at: 2m, body: { alarm: { state: cleared } } }
      rejected:
        - { error: no row for kiln }
        - { error: Dryer has no limit }
