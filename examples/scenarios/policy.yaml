# The policy that the scenarios here are shown with.
reboot: {enabled: true}
