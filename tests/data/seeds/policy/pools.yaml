reboot: &reboot
  enabled: true
  methods: [agent, huawei]
  huawei: {region: a-1}
  windows: [{days: [Sat, sunday], from: "22:00", to: "06:00", zone: Europe/Berlin}]
pools:
  007: {reboot: *reboot}
  a:
    drain: {mode: taint, minTimeout: 1ms}
    faults: {KubeletProblem: {restartAfter: never, rebootAfter: 1s}}
