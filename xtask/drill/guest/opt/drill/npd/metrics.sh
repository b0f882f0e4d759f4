#!/bin/sh
# Answers one HTTP request: it checks the pod identity agent, and reports it as node-problem-detector would.
while read -r header && [ "${#header}" -gt 1 ]; do :; done
/busybox timeout 3 /busybox wget -qO /dev/null http://127.0.0.1:7102/healthz 2>/dev/null && down=0 || down=1
body="problem_gauge{reason=\"PodIdentityAgentIsDown\",type=\"PodIdentityAgentProblem\"} $down"
printf 'HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: %s\r\n\r\n%s\n' $((${#body} + 1)) "$body"
