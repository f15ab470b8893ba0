#!/usr/bin/env bash
# Keeps one comment for ENV on pull request PR, with the text of the file COMMENT. Needs gh.
set -euo pipefail
: "${PR:?the number of the pull request}" "${COMMENT:?the file that make plan wrote}"
[[ -s "$COMMENT" ]] || { echo "There is no plan to post; the log above says why." && exit 0; }
MARK="$(head -n 1 "$COMMENT")"
export MARK
comments="repos/{owner}/{repo}/issues"
earlier="$(gh api --paginate "$comments/$PR/comments" --jq '.[] | select(.user.type == "Bot" and (.body | startswith(env.MARK))) | .id' | tail -n 1)"
if [[ -n "$earlier" ]]; then
  gh api --silent --method PATCH "$comments/comments/$earlier" --field "body=@$COMMENT"
else
  gh api --silent --method POST "$comments/$PR/comments" --field "body=@$COMMENT"
fi
