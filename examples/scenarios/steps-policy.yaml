# Each step is tried only if the one before it has not cured the fault.
reboot: {enabled: true}
powerCycle: {enabled: true, methods: [aws], fence: true}
replace: {enabled: true, methods: [karpenter]}
