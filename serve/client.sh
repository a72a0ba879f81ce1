#!/bin/sh
# Score one patient: client.sh SERIES.zip MASK [ROI]
# AMSF_URL is the service's URL, and AMSF_TOKEN its token, if it has one.
set -eu

# curl reads `;` and `,` in a file name as form syntax, unless the name is quoted.
quote_name() { printf '"%s"' "$(printf %s "$1" | sed 's/[\\"]/\\&/g')"; }

# The token goes through standard input, so that `ps` does not show it.
curl --silent --show-error --fail-with-body --retry 5 --header @- \
  --form "image=@$(quote_name "$1")" --form "mask=@$(quote_name "$2")" --form-string "roi=${3:-}" \
  "${AMSF_URL:-http://127.0.0.1:8000}/predict" <<END
Authorization: Bearer ${AMSF_TOKEN:-}
END
