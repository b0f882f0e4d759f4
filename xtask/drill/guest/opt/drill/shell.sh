#!/bin/sh
# Runs the script on standard input for whoever knows the token, and ends with its exit status.
read -r token
[ "$token" = "$(cat /opt/drill/token)" ] || exit
sh -ec "$(cat)"
printf '\nexit %s' "$?"
