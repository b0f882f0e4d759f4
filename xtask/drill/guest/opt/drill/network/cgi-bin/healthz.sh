#!/bin/sh
# Fails exactly once for each time that /run/fail-once is made.
if [ -e /run/fail-once ]; then
  rm /run/fail-once
  printf 'Status: 500 Internal Server Error\r\n'
fi
printf 'Content-Type: text/plain\r\n\r\n'
