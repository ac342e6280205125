#!/bin/sh
# charge.sh ORDER CUSTOMER CARD CENTS makes the same charge with curl. It prints the last status, and
# fails unless that is a 2xx. Unlike charge.js, it does not check that the payment has succeeded.
# The credential goes through standard input, since any user can read a command line.
# Not `--output /dev/null`: some releases of curl then fail at a retry.
said=$(curl --silent --show-error --retry 2 --retry-all-errors --write-out '%{stderr}%{http_code}' \
  --data-urlencode "metadata[order]=$1" --data-urlencode "customer=$2" \
  --data-urlencode "payment_method=$3" --data-urlencode "amount=$4" \
  --data currency=eur --data confirm=true --data off_session=true \
  --header @- "$STRIPE_URL/v1/payment_intents" 2>&1 >/dev/null <<END
Authorization: Bearer $STRIPE_KEY
END
)
printf '%s\n' "$said"
case $said in *2[0-9][0-9]) exit 0 ;; *) exit 1 ;; esac
