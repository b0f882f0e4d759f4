#!/bin/sh
# Checks the pod identity agent, and reports it as node-problem-detector would.
timeout 3 busybox wget -qO /dev/null http://127.0.0.1:7102/healthz 2>/dev/null && down=0 || down=1
printf 'Content-Type: text/plain; version=0.0.4\r\n\r\n'
echo "problem_gauge{reason=\"PodIdentityAgentIsDown\",type=\"PodIdentityAgentProblem\"} $down"
