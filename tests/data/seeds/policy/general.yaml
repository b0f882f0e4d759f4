startupGrace: 0s
poolLabels: [pool]
unsupportedNodes:
  bareMetal: kind in (metal, iron), !virtual
  hypernode: {matchExpressions: [{key: rack, operator: Exists}]}
alerts: {maxBackdate: 15 min, freshFor: 2h0m0s, alertmanagers: [{url: "http://am:9093"}]}
limits: {breaker: {nodes: 3, percent: 20.5}, rebootsPerNodePerDay: 1}
faults:
  Gpu: {rebootAfter: never, aliases: [Xid], units: [gpu], endpoints: ["tcp://127.0.0.1:1"]}
