# Values for the nodemend chart on Bottlerocket. They have not run on a real node; docs/install.md#bottlerocket has the limits.
#
# Bottlerocket lets a container use D-Bus only under the SELinux type super_t.
# containerd ignores the type of a privileged container, so this one lists its capabilities instead.
agent:
  securityContext:
    seLinuxOptions: {user: system_u, role: system_r, type: super_t, level: s0}
    seccompProfile: {type: Unconfined}
    capabilities:
      add:
        # To enter the host through /proc/1/root.
        - SYS_PTRACE
        # To use the host's files and sockets, whoever owns them.
        - DAC_OVERRIDE
        # To have systemd restart a unit, and reboot.
        - SYS_ADMIN
        - SYS_BOOT
        # To signal PID 1.
        - KILL
        # To keep the agent's pages in memory.
        - IPC_LOCK
